#row = affine_map<(i, j) -> (i)>
#both = affine_map<(i, j) -> (i, j)>
!s = memref<?x?xf32, strided<[?, ?], offset: ?>>

func.func @matmul(%a: memref<5x7xf32>, %b: memref<7x9xf32>, %c: memref<5x9xf32>) {
  %zero = arith.constant 0.0 : f32
  linalg.fill ins(%zero : f32) outs(%c : memref<5x9xf32>)
  linalg.matmul ins(%a, %b : memref<5x7xf32>, memref<7x9xf32>) outs(%c : memref<5x9xf32>)
  return
}

func.func @strided(%a: !s, %b: !s, %c: !s) {
  linalg.matmul ins(%a, %b : !s, !s) outs(%c : !s)
  return
}

func.func @transposed(%a: memref<4x3xf64>, %b: memref<5x4xf64>, %c: memref<3x5xf64>) {
  linalg.matmul
    indexing_maps = [affine_map<(m, n, k) -> (k, m)>, affine_map<(m, n, k) -> (n, k)>,
                     affine_map<(m, n, k) -> (m, n)>]
    ins(%a, %b : memref<4x3xf64>, memref<5x4xf64>) outs(%c : memref<3x5xf64>)
  return
}

func.func @batches(%a: memref<2x3x4xf32>, %b: memref<2x4x5xf32>, %c: memref<2x3x5xf32>,
                   %d: memref<3x5xf32>, %x: memref<2x4xf32>, %y: memref<2x3xf32>) {
  linalg.batch_matmul ins(%a, %b : memref<2x3x4xf32>, memref<2x4x5xf32>) outs(%c : memref<2x3x5xf32>)
  linalg.batch_reduce_matmul ins(%a, %b : memref<2x3x4xf32>, memref<2x4x5xf32>) outs(%d : memref<3x5xf32>)
  linalg.batch_matvec ins(%a, %x : memref<2x3x4xf32>, memref<2x4xf32>) outs(%y : memref<2x3xf32>)
  linalg.batch_vecmat ins(%y, %a : memref<2x3xf32>, memref<2x3x4xf32>) outs(%x : memref<2x4xf32>)
  return
}

func.func @vectors(%a: memref<?x?xf64>, %x: memref<?xf64>, %y: memref<?xf64>, %s: memref<f64>) {
  linalg.matvec ins(%a, %x : memref<?x?xf64>, memref<?xf64>) outs(%y : memref<?xf64>)
  linalg.vecmat ins(%y, %a : memref<?xf64>, memref<?x?xf64>) outs(%x : memref<?xf64>)
  linalg.dot ins(%x, %y : memref<?xf64>, memref<?xf64>) outs(%s : memref<f64>)
  return
}

func.func @mixed(%a: memref<3x4xi8>, %c: memref<3x3xi32>, %h: memref<4x4xf16>, %g: memref<4x4xbf16>,
                 %f: memref<4x4xf32>, %b: memref<4x3xi8>) {
  linalg.matmul {cast = #linalg.type_fn<cast_unsigned>}
    ins(%a, %b : memref<3x4xi8>, memref<4x3xi8>) outs(%c : memref<3x3xi32>)
  linalg.matmul ins(%h, %g : memref<4x4xf16>, memref<4x4xbf16>) outs(%f : memref<4x4xf32>)
  return
}

func.func @tiles(%a: memref<2x2x2x3xf32>, %b: memref<1x2x4x3xf32>, %c: memref<2x1x2x4xf32>) {
  linalg.mmt4d ins(%a, %b : memref<2x2x2x3xf32>, memref<1x2x4x3xf32>) outs(%c : memref<2x1x2x4xf32>)
  return
}

func.func @convolution(%x: memref<1x7x6x2xf32>, %w: memref<2x2x2x3xf32>, %y: memref<1x3x4x3xf32>,
                       %window: memref<2x3xf32>, %z: memref<1x3x2x2xf32>) {
  linalg.conv_2d_nhwc_hwcf {strides = dense<[2, 1]> : tensor<2xi64>, dilations = dense<[1, 2]> : tensor<2xi64>}
    ins(%x, %w : memref<1x7x6x2xf32>, memref<2x2x2x3xf32>) outs(%y : memref<1x3x4x3xf32>)
  linalg.pooling_nhwc_max {strides = dense<2> : tensor<2xi64>, dilations = dense<1> : tensor<2xi64>}
    ins(%x, %window : memref<1x7x6x2xf32>, memref<2x3xf32>) outs(%z : memref<1x3x2x2xf32>)
  return
}

func.func @generic(%a: memref<4x6xf32>, %k: f32, %sum: memref<4xf32>, %top: memref<4xi32>) {
  linalg.generic {indexing_maps = [#both, affine_map<(i, j) -> ()>, #row, #row],
                  iterator_types = ["parallel", "reduction"], doc = "two at once"}
      ins(%a, %k : memref<4x6xf32>, f32) outs(%sum, %top : memref<4xf32>, memref<4xi32>) {
  ^bb0(%x: f32, %scale: f32, %s: f32, %t: i32):
    %j = linalg.index 1 : index
    %n = arith.index_cast %j : index to i32
    %p = arith.mulf %x, %scale : f32
    %q = arith.addf %s, %p : f32
    %u = arith.addi %t, %n : i32
    linalg.yield %q, %u : f32, i32
  }
  return
}

func.func @contraction(%a: memref<4x6xf32>, %x: memref<6xf32>, %y: memref<4xf32>) {
  linalg.generic {indexing_maps = [#both, affine_map<(i, j) -> (j)>, #row],
                  iterator_types = ["parallel", "reduction"]}
      ins(%a, %x : memref<4x6xf32>, memref<6xf32>) outs(%y : memref<4xf32>) {
  ^bb0(%u: f32, %v: f32, %s: f32):
    %p = arith.mulf %u, %v : f32
    %q = arith.addf %s, %p : f32
    linalg.yield %q : f32
  }
  linalg.contract indexing_maps = [#both, #row, affine_map<(i, j) -> (j)>]
    ins(%a, %y : memref<4x6xf32>, memref<4xf32>) outs(%x : memref<6xf32>)
  return
}

func.func @elementwise(%a: memref<3x5xf32>, %b: memref<3x5xf32>, %v: memref<3xf32>) {
  linalg.add ins(%a, %b : memref<3x5xf32>, memref<3x5xf32>) outs(%a : memref<3x5xf32>)
  linalg.square ins(%a : memref<3x5xf32>) outs(%a : memref<3x5xf32>)
  linalg.map { arith.subf } ins(%a, %b : memref<3x5xf32>, memref<3x5xf32>) outs(%a : memref<3x5xf32>)
  linalg.reduce { arith.subf } ins(%a : memref<3x5xf32>) outs(%v : memref<3xf32>) dimensions = [1]
  linalg.broadcast ins(%v : memref<3xf32>) outs(%b : memref<3x5xf32>) dimensions = [1]
  linalg.elementwise kind=#linalg.elementwise_kind<max_signed>
    ins(%a, %b : memref<3x5xf32>, memref<3x5xf32>) outs(%b : memref<3x5xf32>)
  return
}

func.func @transpose(%a: memref<2x3x4xf64>, %b: memref<3x4x2xf64>, %c: memref<3x4x2xf32>) {
  linalg.transpose ins(%a : memref<2x3x4xf64>) outs(%b : memref<3x4x2xf64>) permutation = [1, 2, 0]
  linalg.copy ins(%b : memref<3x4x2xf64>) outs(%c : memref<3x4x2xf32>)
  return
}

func.func @in_place(%a: memref<3x3xf64>, %b: memref<3x3xf64>) {
  linalg.matmul ins(%a, %b : memref<3x3xf64>, memref<3x3xf64>) outs(%a : memref<3x3xf64>)
  return
}
