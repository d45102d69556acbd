#mk = affine_map<(m, n, k) -> (m, k)>
#nk = affine_map<(m, n, k) -> (n, k)>
#mn = affine_map<(m, n, k) -> (m, n)>

func.func @contract(%a: memref<3x4xf32>, %b: memref<8x4xf32>, %c: memref<3x8xf32>) {
  %c0 = arith.constant 0 : index
  %pad = arith.constant 0.0 : f32
  %x = vector.transfer_read %a[%c0, %c0], %pad {in_bounds = [true, true]} : memref<3x4xf32>, vector<3x4xf32>
  %y = vector.transfer_read %b[%c0, %c0], %pad : memref<8x4xf32>, vector<8x4xf32>
  %z = vector.transfer_read %c[%c0, %c0], %pad : memref<3x8xf32>, vector<3x8xf32>
  %r = vector.contract {indexing_maps = [#mk, #nk, #mn], iterator_types = ["parallel", "parallel", "reduction"],
                        kind = #vector.kind<add>} %x, %y, %z : vector<3x4xf32>, vector<8x4xf32> into vector<3x8xf32>
  %t = vector.transpose %y, [1, 0] : vector<8x4xf32> to vector<4x8xf32>
  %row = vector.extract %t[2] : vector<8xf32> from vector<4x8xf32>
  %column = vector.extract_strided_slice %row {offsets = [1], sizes = [3], strides = [1]} : vector<8xf32> to vector<3xf32>
  %o = vector.outerproduct %column, %row, %r {kind = #vector.kind<add>} : vector<3xf32>, vector<8xf32>
  vector.transfer_write %o, %c[%c0, %c0] : vector<3x8xf32>, memref<3x8xf32>
  return
}

func.func @edges(%a: memref<?x?xf32>, %b: memref<?x?xf32>, %out: memref<4x8xf32>, %i: index) {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %pad = arith.constant -7.0 : f32
  %v = vector.transfer_read %a[%c4, %i], %pad : memref<?x?xf32>, vector<4x8xf32>
  vector.transfer_write %v, %out[%c0, %c0] : vector<4x8xf32>, memref<4x8xf32>
  vector.transfer_write %v, %b[%i, %c4] {permutation_map = affine_map<(i, j) -> (j, i)>} : vector<4x8xf32>, memref<?x?xf32>
  return
}

func.func @permuted(%a: memref<5x6xf64>, %out: memref<3x2x4xf64>, %column: memref<8xf64>, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %pad = arith.constant 9.0 : f64
  %mask = vector.create_mask %n, %n : vector<4x3xi1>
  %v = vector.transfer_read %a[%c1, %c1], %pad, %mask
    {in_bounds = [true, true, true], permutation_map = affine_map<(i, j) -> (j, 0, i)>} : memref<5x6xf64>, vector<3x2x4xf64>
  vector.transfer_write %v, %out[%c0, %c0, %c0] : vector<3x2x4xf64>, memref<3x2x4xf64>
  %w = vector.transfer_read %a[%c0, %n], %pad {permutation_map = affine_map<(i, j) -> (i)>} : memref<5x6xf64>, vector<8xf64>
  vector.store %w, %column[%c0] : memref<8xf64>, vector<8xf64>
  return
}

func.func @masks(%x: memref<16xf32>, %y: memref<16xf32>, %n: index) -> f32 {
  %c0 = arith.constant 0 : index
  %c8 = arith.constant 8 : index
  %pad = arith.constant 2.0 : f32
  %others = arith.constant dense<[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]> : vector<8xf32>
  %places = arith.constant dense<[7, 0, 3, 1, 15, 9, 2, 4]> : vector<8xi32>
  %m = vector.create_mask %n : vector<8xi1>
  %k = vector.constant_mask [5] : vector<8xi1>
  %a = vector.maskedload %x[%c8], %m, %others : memref<16xf32>, vector<8xi1>, vector<8xf32> into vector<8xf32>
  %b = vector.gather %x[%c0] [%places], %k, %a : memref<16xf32>, vector<8xi32>, vector<8xi1>, vector<8xf32> into vector<8xf32>
  %c = vector.mask %m { vector.transfer_read %y[%c0], %pad : memref<16xf32>, vector<8xf32> } : vector<8xi1> -> vector<8xf32>
  %d = vector.fma %a, %b, %c : vector<8xf32>
  vector.maskedstore %y[%c8], %k, %d : memref<16xf32>, vector<8xi1>, vector<8xf32>
  vector.scatter %x[%c0] [%places], %m, %d : memref<16xf32>, vector<8xi32>, vector<8xi1>, vector<8xf32>
  %s = vector.mask %k { vector.reduction <add>, %d : vector<8xf32> into f32 } : vector<8xi1> -> f32
  return %s : f32
}

func.func @lanes(%x: memref<24xf32>, %i: index) -> f32 {
  %c0 = arith.constant 0 : index
  %v = vector.load %x[%c0] : memref<24xf32>, vector<24xf32>
  %cube = vector.shape_cast %v : vector<24xf32> to vector<2x3x4xf32>
  %turned = vector.transpose %cube, [2, 0, 1] : vector<2x3x4xf32> to vector<4x2x3xf32>
  %s = vector.extract %turned[3, 1, %i] : f32 from vector<4x2x3xf32>
  %b = vector.broadcast %s : f32 to vector<3xf32>
  %row = vector.extract %turned[1, 0] : vector<3xf32> from vector<4x2x3xf32>
  %mixed = vector.shuffle %row, %b [4, 0, 2, 1] : vector<3xf32>, vector<3xf32>
  %with = vector.insert %mixed, %cube[1, 2] : vector<4xf32> into vector<2x3x4xf32>
  %again = vector.insert %s, %with[0, 1, %i] : f32 into vector<2x3x4xf32>
  %even, %odd = vector.deinterleave %mixed : vector<4xf32> -> vector<2xf32>
  %swapped = vector.interleave %odd, %even : vector<2xf32> -> vector<4xf32>
  %e:4 = vector.to_elements %swapped : vector<4xf32>
  %pair = vector.from_elements %e#3, %e#0 : vector<2xf32>
  %wide = vector.broadcast %pair : vector<2xf32> to vector<2x2xf32>
  %last = vector.insert_strided_slice %wide, %again {offsets = [1, 0, 1], strides = [1, 1]} : vector<2x2xf32> into vector<2x3x4xf32>
  %flat = vector.shape_cast %last : vector<2x3x4xf32> to vector<24xf32>
  vector.store %flat, %x[%c0] : memref<24xf32>, vector<24xf32>
  return %s : f32
}

func.func @reductions(%x: memref<3x7xf32>, %k: memref<7xi32>, %out: memref<3xf32>) -> f32 {
  %c0 = arith.constant 0 : index
  %pad = arith.constant 0.0 : f32
  %v = vector.transfer_read %x[%c0, %c0], %pad : memref<3x7xf32>, vector<3x7xf32>
  %start = vector.load %out[%c0] : memref<3xf32>, vector<3xf32>
  %rows = vector.multi_reduction <add>, %v, %start [1] : vector<3x7xf32> to vector<3xf32>
  vector.store %rows, %out[%c0] : memref<3xf32>, vector<3xf32>
  %row = vector.extract %v[1] : vector<7xf32> from vector<3x7xf32>
  %top = vector.reduction <maxnumf>, %row : vector<7xf32> into f32
  %sum = vector.reduction <add>, %row, %top fastmath<reassoc> : vector<7xf32> into f32
  %n = vector.load %k[%c0] : memref<7xi32>, vector<7xi32>
  %ramp = vector.step : vector<7xindex>
  %r = arith.index_cast %ramp : vector<7xindex> to vector<7xi32>
  %m = arith.addi %n, %r : vector<7xi32>
  %bits = vector.reduction <xor>, %m : vector<7xi32> into i32
  memref.store %bits, %k[%c0] : memref<7xi32>
  return %sum : f32
}

func.func @of_vectors(%y: memref<3x4xf32>, %h: memref<8xbf16>, %g: memref<8xf16>) {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %x = memref.alloca() : memref<3xvector<4xf32>>
  %u = vector.load %y[%c2, %c0] : memref<3x4xf32>, vector<4xf32>
  memref.store %u, %x[%c2] : memref<3xvector<4xf32>>
  %v = memref.load %x[%c2] : memref<3xvector<4xf32>>
  %p = vector.load %h[%c2] : memref<8xbf16>, vector<4xbf16>
  %q = arith.extf %p : vector<4xbf16> to vector<4xf32>
  %w = arith.mulf %v, %q : vector<4xf32>
  vector.store %w, %y[%c0, %c0] : memref<3x4xf32>, vector<4xf32>
  %n = arith.truncf %w : vector<4xf32> to vector<4xf16>
  %third = arith.constant dense<0.333> : vector<4xf16>
  %o = arith.mulf %n, %third : vector<4xf16>
  vector.store %o, %g[%c2] : memref<8xf16>, vector<4xf16>
  return
}

func.func @compacted(%x: memref<8xf32>, %y: memref<8xf32>, %z: memref<8xf32>) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant dense<0.0> : vector<8xf32>
  %v = vector.load %x[%c0] : memref<8xf32>, vector<8xf32>
  %positive = arith.cmpf ogt, %v, %zero : vector<8xf32>
  %spread = vector.expandload %y[%c0], %positive, %v : memref<8xf32>, vector<8xi1>, vector<8xf32> into vector<8xf32>
  vector.compressstore %y[%c0], %positive, %v : memref<8xf32>, vector<8xi1>, vector<8xf32>
  vector.store %spread, %z[%c0] : memref<8xf32>, vector<8xf32>
  return
}
