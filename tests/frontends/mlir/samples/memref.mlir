memref.global "private" constant @taps : memref<2x3xf32> = dense<[[1.0, -2.0, 0.5], [4.0, 0xFF800000, 3.0]]> {alignment = 64 : i64}
memref.global constant @ones : memref<3xi16> = dense<1>

func.func @globals(%x: memref<2x3xf32>, %y: memref<3xi16>) {
  %taps = memref.get_global @taps : memref<2x3xf32>
  %ones = memref.get_global @ones : memref<3xi16>
  memref.copy %taps, %x : memref<2x3xf32> to memref<2x3xf32>
  memref.copy %ones, %y : memref<3xi16> to memref<3xi16>
  return
}

func.func @subviews(%a: memref<8x10xf32>, %out: memref<3xf32>, %i: index) {
  %tile = memref.subview %a[1, 2] [3, 4] [2, 2] : memref<8x10xf32> to memref<3x4xf32, strided<[20, 2], offset: 12>>
  %column = memref.subview %tile[0, %i] [3, 1] [1, 1]
    : memref<3x4xf32, strided<[20, 2], offset: 12>> to memref<3xf32, strided<[20], offset: ?>>
  linalg.copy ins(%column : memref<3xf32, strided<[20], offset: ?>>) outs(%out : memref<3xf32>)
  %row = memref.subview %a[%i, 5] [1, 3] [1, 1] : memref<8x10xf32> to memref<3xf32, strided<[1], offset: ?>>
  linalg.add ins(%out, %out : memref<3xf32>, memref<3xf32>) outs(%row : memref<3xf32, strided<[1], offset: ?>>)
  return
}

func.func @reshapes(%a: memref<4x6xf64>, %b: memref<2x4x3xf64>, %c: memref<6x4xf64>) {
  %flat = memref.collapse_shape %a [[0, 1]] : memref<4x6xf64> into memref<24xf64>
  %cube = memref.expand_shape %flat [[0, 1, 2]] output_shape [2, 4, 3] : memref<24xf64> into memref<2x4x3xf64>
  memref.copy %cube, %b : memref<2x4x3xf64> to memref<2x4x3xf64>
  %turned = memref.transpose %a (i, j) -> (j, i) : memref<4x6xf64> to memref<6x4xf64, strided<[1, 6]>>
  linalg.copy ins(%turned : memref<6x4xf64, strided<[1, 6]>>) outs(%c : memref<6x4xf64>)
  %diagonal = memref.reinterpret_cast %a to offset: [1], sizes: [4], strides: [7]
    : memref<4x6xf64> to memref<4xf64, strided<[7], offset: 1>>
  %nine = arith.constant 9.0 : f64
  linalg.fill ins(%nine : f64) outs(%diagonal : memref<4xf64, strided<[7], offset: 1>>)
  return
}

func.func @temporaries(%x: memref<?xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %n = memref.dim %x, %c0 : memref<?xf32>
  %t = memref.alloc(%n) {alignment = 64 : i64} : memref<?xf32>
  %s = memref.alloca() : memref<f32>
  %last = arith.subi %n, %c1 : index
  %r:2 = scf.for %round = %c0 to %c3 step %c1 iter_args(%from = %x, %to = %t) -> (memref<?xf32>, memref<?xf32>) {
    scf.for %i = %c0 to %n step %c1 {
      %j = arith.subi %last, %i : index
      %v = memref.load %from[%i] : memref<?xf32>
      memref.store %v, %s[] : memref<f32>
      %u = memref.load %s[] : memref<f32>
      %w = arith.addf %u, %v : f32
      memref.store %w, %to[%j] : memref<?xf32>
    }
    scf.yield %to, %from : memref<?xf32>, memref<?xf32>
  }
  memref.copy %r#0, %x : memref<?xf32> to memref<?xf32>
  memref.dealloc %t : memref<?xf32>
  return
}

func.func @bytes(%raw: memref<32xi8>, %flags: memref<2xi1>) -> i32 {
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %words = memref.view %raw[%c8][] : memref<32xi8> to memref<2x3xi32>
  %v = memref.load %words[%c1, %c1] : memref<2x3xi32>
  %f = memref.load %flags[%c1] : memref<2xi1>
  %true = arith.constant true
  %g = arith.xori %f, %true : i1
  memref.store %g, %flags[%c1] : memref<2xi1>
  return %v : i32
}

// Each view reaches elements that another reaches by other subscripts.
func.func @skewed(%a: memref<6x8xf32>) {
  %flat = memref.collapse_shape %a [[0, 1]] : memref<6x8xf32> into memref<48xf32>
  %rest = memref.subview %flat[3] [40] [1] : memref<48xf32> to memref<40xf32, strided<[1], offset: 3>>
  %later = memref.expand_shape %rest [[0, 1]] output_shape [5, 8]
    : memref<40xf32, strided<[1], offset: 3>> into memref<5x8xf32, strided<[8, 1], offset: 3>>
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c5 = arith.constant 5 : index
  %c8 = arith.constant 8 : index
  scf.for %i = %c0 to %c5 step %c1 {
    scf.for %j = %c0 to %c8 step %c1 {
      %k = arith.addi %i, %j : index
      %u = memref.load %a[%i, %j] : memref<6x8xf32>
      %v = memref.load %flat[%k] : memref<48xf32>
      %w = arith.subf %u, %v : f32
      memref.store %w, %later[%i, %j] : memref<5x8xf32, strided<[8, 1], offset: 3>>
    }
  }
  return
}
