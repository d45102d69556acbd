// Each function has a trap for an update in place, or for a formula that is evaluated late.
!row = tensor<6xf32>
!grid = tensor<4x6xf32>
#same = affine_map<(i, j) -> (i, j)>

func.func @old_value_is_read_later(%x: !row) -> (!row, !row, !row) {
  %c1 = arith.constant 1 : index
  %nine = arith.constant 9.0 : f32
  %a = arith.addf %x, %x : !row
  %late = arith.mulf %a, %x : !row
  %b = tensor.insert %nine into %a[%c1] : !row
  %c = tensor.insert %nine into %x[%c1] : !row
  %d = arith.subf %late, %b : !row
  return %b, %c, %d : !row, !row, !row
}

func.func @slices_overlap(%x: !grid) -> (!grid, !row) {
  %a = arith.negf %x : !grid
  %top = tensor.extract_slice %a[0, 0] [3, 5] [1, 1] : !grid to tensor<3x5xf32>
  %b = tensor.insert_slice %top into %a[1, 1] [3, 5] [1, 1] : tensor<3x5xf32> into !grid
  %kept = tensor.extract_slice %b[2, 0] [1, 6] [1, 1] : !grid to !row
  %odd = tensor.extract_slice %x[0, 1] [1, 3] [1, 2] : !grid to tensor<3xf32>
  %c = tensor.insert_slice %odd into %b[2, 0] [1, 3] [1, 2] : tensor<3xf32> into !grid
  return %c, %kept : !grid, !row
}

func.func @carried_tensors_swap(%x: !row, %y: !row) -> (!row, !row, !row) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c5 = arith.constant 5 : index
  %first = arith.addf %x, %y : !row
  %r:3 = scf.for %i = %c0 to %c5 step %c1 iter_args(%a = %first, %b = %first, %c = %y) -> (!row, !row, !row) {
    %item = tensor.extract %first[%i] : !row
    %next = arith.addi %i, %c1 : index
    %put = tensor.insert %item into %c[%next] : !row
    %sum = arith.addf %a, %b : !row
    scf.yield %b, %sum, %put : !row, !row, !row
  }
  return %r#0, %r#1, %r#2 : !row, !row, !row
}

func.func @outer_value_is_updated_in_a_loop(%x: !row) -> !row {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c6 = arith.constant 6 : index
  %nine = arith.constant 9.0 : f32
  %a = arith.mulf %x, %x : !row
  %r = scf.for %i = %c0 to %c6 step %c1 iter_args(%sum = %x) -> !row {
    %b = tensor.insert %nine into %a[%i] : !row
    %next = arith.addf %sum, %b : !row
    scf.yield %next : !row
  }
  return %r : !row
}

func.func @branches(%x: !row, %y: !row) -> (!row, !row) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c6 = arith.constant 6 : index
  %zero = arith.constant 0.0 : f32
  %r:2 = scf.for %i = %c0 to %c6 step %c1 iter_args(%a = %x, %b = %y) -> (!row, !row) {
    %item = tensor.extract %a[%i] : !row
    %low = arith.cmpf olt, %item, %zero : f32
    %cut = scf.if %low -> !row {
      %new = tensor.insert %zero into %a[%i] : !row
      scf.yield %new : !row
    } else {
      scf.yield %a : !row
    }
    %other = scf.if %low -> !row {
      scf.yield %cut : !row
    } else {
      %new = arith.subf %b, %cut : !row
      scf.yield %new : !row
    }
    scf.yield %cut, %other : !row, !row
  }
  return %r#0, %r#1 : !row, !row
}

func.func @doubles_until_large(%x: !row) -> !row {
  %c0 = arith.constant 0 : index
  %limit = arith.constant 100.0 : f32
  %one = arith.constant dense<1.0> : !row
  %r = scf.while (%a = %one) : (!row) -> !row {
    %twice = arith.addf %a, %a : !row
    %item = tensor.extract %twice[%c0] : !row
    %more = arith.cmpf olt, %item, %limit : f32
    scf.condition(%more) %twice : !row
  } do {
  ^bb0(%b: !row):
    %size = math.absf %x : !row
    %next = arith.addf %b, %size : !row
    scf.yield %next : !row
  }
  return %r : !row
}

func.func private @marked(%x: !row, %value: f32) -> !row {
  %c2 = arith.constant 2 : index
  %a = tensor.insert %value into %x[%c2] : !row
  %b = tensor.splat %value : !row
  %c = arith.addf %a, %b : !row
  return %c : !row
}

func.func @callee_updates(%x: !row) -> !row {
  %one = arith.constant 1.0 : f32
  %five = arith.constant 5.0 : f32
  %a = arith.addf %x, %x : !row
  %b = call @marked(%a, %one) : (!row, f32) -> !row
  %c = call @marked(%x, %five) : (!row, f32) -> !row
  %d = arith.mulf %b, %c : !row
  %e = arith.addf %d, %a : !row
  return %e : !row
}

func.func @tiled(%x: !grid, %y: tensor<6x6xf32>) -> !grid {
  %r = scf.forall (%i) = (0) to (4) step (2) shared_outs(%out = %x) -> !grid {
    %rows = tensor.extract_slice %x[%i, 0] [2, 6] [1, 1] : !grid to tensor<2x6xf32>
    %start = tensor.extract_slice %out[%i, 0] [2, 6] [1, 1] : !grid to tensor<2x6xf32>
    %tile = linalg.matmul ins(%rows, %y : tensor<2x6xf32>, tensor<6x6xf32>) outs(%start : tensor<2x6xf32>) -> tensor<2x6xf32>
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %tile into %out[%i, 0] [2, 6] [1, 1] : tensor<2x6xf32> into !grid
    }
  }
  return %r : !grid
}

func.func @shapes(%x: !grid) -> (tensor<3x8xf32>, tensor<9x9xf32>, tensor<2xf32>) {
  %c1 = arith.constant 1 : index
  %seven = arith.constant 7.0 : f32
  %empty = tensor.empty() : tensor<6x4xf32>
  %turned = linalg.transpose ins(%x : !grid) outs(%empty : tensor<6x4xf32>) permutation = [1, 0]
  %split = tensor.expand_shape %turned [[0, 1], [2]] output_shape [3, 2, 4] : tensor<6x4xf32> into tensor<3x2x4xf32>
  %flat = tensor.collapse_shape %split [[0], [1, 2]] : tensor<3x2x4xf32> into tensor<3x8xf32>
  %ramp = tensor.generate {
  ^bb0(%i: index, %j: index):
    %item = tensor.extract %x[%i, %c1] : !grid
    tensor.yield %item : f32
  } : !grid
  %both = tensor.concat dim(0) %x, %ramp : (!grid, !grid) -> tensor<8x6xf32>
  %padded = tensor.pad %both low[1, 1] high[0, 2] {
  ^bb0(%i: index, %j: index):
    tensor.yield %seven : f32
  } : tensor<8x6xf32> to tensor<9x9xf32>
  %corner = tensor.extract %flat[%c1, %c1] : tensor<3x8xf32>
  %pair = tensor.from_elements %seven, %corner : tensor<2xf32>
  return %flat, %padded, %pair : tensor<3x8xf32>, tensor<9x9xf32>, tensor<2xf32>
}

func.func @outputs_are_inputs_too(%x: !grid, %y: !row, %z: tensor<4xf32>) -> (!grid, !grid, tensor<4xf32>, !grid) {
  %weights = arith.constant dense_resource<weights> : tensor<2x2xf32>
  %empty = tensor.empty() : tensor<2x2xf32>
  %turned = linalg.transpose ins(%weights : tensor<2x2xf32>) outs(%empty : tensor<2x2xf32>) permutation = [1, 0]
  %column = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i, 2)>], iterator_types = ["parallel"]}
      ins(%z : tensor<4xf32>) outs(%x : !grid) {
  ^bb0(%a: f32, %old: f32):
    %product = arith.mulf %a, %old : f32
    linalg.yield %product : f32
  } -> !grid
  %added = linalg.generic {indexing_maps = [affine_map<(i, j) -> (j)>, #same], iterator_types = ["parallel", "parallel"]}
      ins(%y : !row) outs(%column : !grid) {
  ^bb0(%a: f32, %old: f32):
    %sum = arith.addf %a, %old : f32
    linalg.yield %sum : f32
  } -> !grid
  %largest = linalg.reduce { arith.maximumf } ins(%added : !grid) outs(%z : tensor<4xf32>) dimensions = [1]
  %stamped = tensor.insert_slice %turned into %x[0, 0] [2, 2] [1, 1] : tensor<2x2xf32> into !grid
  return %column, %added, %largest, %stamped : !grid, !grid, tensor<4xf32>, !grid
}

func.func @vectors(%x: !row) -> (!row, !row) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %a = arith.addf %x, %x : !row
  %v = vector.transfer_read %a[%c0], %zero {in_bounds = [true]} : !row, vector<4xf32>
  %b = vector.transfer_write %v, %a[%c1] {in_bounds = [true]} : vector<4xf32>, !row
  return %a, %b : !row, !row
}

{-#
  dialect_resources: {
    builtin: {
      weights: "0x040000000000803F000000400000404000008040"
    }
  }
#-}
