func.func @saxpy(%a: f32, %x: memref<?xf32> {llvm.noalias}, %y: memref<?xf32>) attributes {llvm.emit_c_interface} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = memref.dim %x, %c0 : memref<?xf32>
  scf.for %i = %c0 to %n step %c1 {
    %u = memref.load %x[%i] : memref<?xf32>
    %v = memref.load %y[%i] : memref<?xf32>
    %p = arith.mulf %a, %u fastmath<contract> : f32
    %s = arith.addf %p, %v fastmath<contract,nsz> : f32
    memref.store %s, %y[%i] : memref<?xf32>
  } {note = "changes nothing"}
  return
}

func.func @stepped(%x: memref<20xf64>) -> f64 {
  %c2 = arith.constant 2 : i32
  %c3 = arith.constant 3 : i32
  %c20 = arith.constant 19 : i32
  %zero = arith.constant 0.0 : f64
  %r:2 = scf.for %k = %c2 to %c20 step %c3 iter_args(%s = %zero, %t = %zero) -> (f64, f64) : i32 {
    %i = arith.index_cast %k : i32 to index
    %v = memref.load %x[%i] : memref<20xf64>
    %positive = arith.cmpf ogt, %v, %zero : f64
    %w = scf.if %positive -> f64 {
      scf.yield %v : f64
    } else {
      memref.store %s, %x[%i] : memref<20xf64>
      scf.yield %t : f64
    }
    %next = arith.addf %s, %w : f64
    scf.yield %next, %s : f64, f64
  }
  %d = arith.subf %r#0, %r#1 : f64
  return %d : f64
}

func.func @collatz(%seed: i64) -> i32 {
  %one = arith.constant 1 : i64
  %three = arith.constant 3 : i64
  %none = arith.constant 0 : i32
  %step = arith.constant 1 : i32
  %r:2 = scf.while (%n = %seed, %count = %none) : (i64, i32) -> (i32, i64) {
    %more = arith.cmpi sgt, %n, %one : i64
    scf.condition(%more) %count, %n : i32, i64
  } do {
  ^bb0(%count: i32, %n: i64):
    %odd = arith.trunci %n : i64 to i1
    %half = arith.shrsi %n, %one : i64
    %triple = arith.muli %n, %three overflow<nsw> : i64
    %up = arith.addi %triple, %one : i64
    %next = arith.select %odd, %up, %half : i64
    %counted = arith.addi %count, %step : i32
    scf.yield %next, %counted : i64, i32
  }
  return %r#0 : i32
}

func.func @parallel(%a: memref<4x6xf32>) -> f32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : index
  %c6 = arith.constant 6 : index
  %least = arith.constant 0xFF800000 : f32
  %top = scf.parallel (%i, %j) = (%c0, %c1) to (%c4, %c6) step (%c1, %c2) init (%least) -> f32 {
    %v = memref.load %a[%i, %j] : memref<4x6xf32>
    scf.reduce(%v : f32) {
    ^bb0(%x: f32, %y: f32):
      %m = arith.maximumf %x, %y : f32
      scf.reduce.return %m : f32
    }
  }
  scf.forall (%i, %j) in (2, %c4) {
    memref.store %top, %a[%i, %j] : memref<4x6xf32>
  }
  return %top : f32
}

func.func @switches(%x: memref<5xi32>) {
  affine.for %i = 0 to 5 {
    %v = scf.index_switch %i -> i32
    case 1 {
      %a = arith.constant 10 : i32
      scf.yield %a : i32
    }
    case 3 {
      %b = arith.constant 30 : i32
      scf.yield %b : i32
    }
    default {
      %c = affine.load %x[%i] : memref<5xi32>
      %d = func.call @cases(%c) : (i32) -> i32
      scf.yield %d : i32
    }
    affine.store %v, %x[%i] : memref<5xi32>
  }
  return
}

func.func private @cases(%k: i32) -> i32 {
  cf.switch %k : i32, [
    default: ^done(%k : i32),
    -1: ^twice,
    2: ^twice
  ]
^done(%r: i32):
  return %r : i32
^late:
  %sum = arith.addi %double, %k : i32
  cf.br ^done(%sum : i32)
^twice:
  %double = arith.addi %k, %k : i32
  cf.br ^late
}

func.func private @split(%x: f32, %v: vector<4xf32>) -> (f32, vector<4xf32>) {
  %n = arith.negf %x : f32
  %w = arith.addf %v, %v : vector<4xf32>
  return %n, %w : f32, vector<4xf32>
}

func.func private @prefix(%x: memref<?xf32>, %n: index) -> f32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %v = memref.load %x[%n] : memref<?xf32>
  %first = arith.cmpi eq, %n, %c0 : index
  cf.cond_br %first, ^out(%v : f32), ^more
^more:
  %m = arith.subi %n, %c1 : index
  %before = call @prefix(%x, %m) : (memref<?xf32>, index) -> f32
  %sum = arith.addf %before, %v : f32
  memref.store %sum, %x[%n] : memref<?xf32>
  cf.br ^out(%sum : f32)
^out(%r: f32):
  return %r : f32
}

func.func @calls(%x: memref<6xf32>) -> f32 {
  %c0 = arith.constant 0 : index
  %c5 = arith.constant 5 : index
  %any = memref.cast %x : memref<6xf32> to memref<?xf32>
  %total = call @prefix(%any, %c5) : (memref<?xf32>, index) -> f32
  %v = vector.load %x[%c0] : memref<6xf32>, vector<4xf32>
  %r:2 = call @split(%total, %v) : (f32, vector<4xf32>) -> (f32, vector<4xf32>)
  vector.store %r#1, %x[%c0] : memref<6xf32>, vector<4xf32>
  return %r#0 : f32
}

#upper = affine_set<(i, j)[n] : (j - i >= 0, n - j - 2 >= 0)>
func.func @affine(%a: memref<?x?xf64>, %b: memref<32xf64>) -> f64 {
  %c0 = arith.constant 0 : index
  %n = memref.dim %a, %c0 : memref<?x?xf64>
  affine.for %i = 0 to %n step 4 {
    affine.for %k = max affine_map<(d) -> (d, 1)>(%i) to min affine_map<(d)[s] -> (d + 4, s)>(%i)[%n] {
      affine.for %j = 0 to %n {
        affine.if #upper(%k, %j)[%n] {
          %v = affine.load %b[(%j - %k * 3) floordiv 3 + 12] : memref<32xf64>
          affine.store %v, %a[%k, symbol(%n) - %j - 1] : memref<?x?xf64>
        } else {
          %p = affine.apply affine_map<(d)[s] -> ((d - 4) mod 5 + (d - 3) ceildiv 2 + s)>(%j)[%n]
          %q = affine.min affine_map<(d) -> (d, 9)>(%p)
          %r = affine.max affine_map<(d) -> (d, 7)>(%q)
          %v = memref.load %b[%r] : memref<32xf64>
          affine.store %v, %a[%j, %k] : memref<?x?xf64>
        }
      }
    }
  }
  %zero = arith.constant 0.0 : f64
  %s = affine.for %i = 1 to 30 step 7 iter_args(%t = %zero) -> f64 {
    %d:2 = affine.delinearize_index %i into (6, 5) : index, index
    %e = affine.linearize_index [%d#1, %d#0] by (5, 6) : index
    %v = memref.load %b[%e] : memref<32xf64>
    %u = arith.addf %t, %v : f64
    affine.yield %u : f64
  }
  return %s : f64
}

func.func @affine_parallel(%a: memref<4x8xi32>) -> i32 {
  %r:3 = affine.parallel (%i, %j) = (0, 1) to (4, min(8, 7)) step (1, 2) reduce ("addi", "andi", "ori") -> (i32, i32, i32) {
    %v = affine.load %a[%i, %j] : memref<4x8xi32>
    affine.yield %v, %v, %v : i32, i32, i32
  }
  %s = arith.muli %r#0, %r#1 : i32
  %t = arith.addi %s, %r#2 : i32
  return %t : i32
}
