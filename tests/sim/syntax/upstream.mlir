// The syntax of MLIR's own dialects. It verifies, but is not meant to run.
#id = affine_map<(i, j) -> (i, j)>
#trait = {indexing_maps = [#id, affine_map<(i, j) -> (i)>], iterator_types = ["parallel", "reduction"]}
!m = memref<8x16xf32>
!t = tensor<8x16xf32>
module @outer attributes {a.list = [1, 2.5, "x", unit, {b = array<i32: 1, -2>}], a.type = (i32) -> f16} {
  memref.global "private" constant @table : memref<2xi32> = dense<[1, -2]>
  func.func private @declared(i32, f32 {a.b}) -> (i32 {a.c})
  func.func @scalars(%i: i32, %x: f32, %n: index) -> (i32, f32) {
    %true = arith.constant true
    %inf = arith.constant 0xFF800000 : f32
    %tiny = arith.constant -1.5e-3 : f64
    %rows = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
    %bytes = arith.constant dense<"0x0000803F00000040"> : tensor<2xf32>
    %0 = arith.addi %i, %i overflow<nsw> : i32
    %1 = arith.floordivsi %0, %i : i32
    %2 = arith.mulf %x, %inf fastmath<nnan,ninf> : f32
    %3 = arith.cmpi uge, %0, %1 : i32
    %4 = arith.cmpf une, %x, %2 : f32
    %5 = arith.select %3, %x, %2 : f32
    %6 = arith.truncf %5 : f32 to bf16
    %7:2 = arith.mului_extended %i, %i : i32
    %low, %high = arith.mulsi_extended %7#0, %7#1 : i32
    %8 = math.fma %x, %x, %x : f32
    %9 = math.fpowi %x, %high : f32, i32
    %10 = affine.apply affine_map<(d)[s] -> (-d * 3 + s floordiv 4 - (d ceildiv 2) mod 5)>(%n)[%n]
    %11 = affine.min affine_map<()[s] -> (s, 16)>()[%10]
    %12 = call @declared(%low, %9) : (i32, f32) -> i32
    return %12, %8 : i32, f32
  }
  func.func @control(%n: index, %c: i1, %x: f32, %m: !m, %t: !t) -> f32 {
    %0 = scf.for %i = %n to %n step %n iter_args(%a = %x) -> (f32) {
      %b = scf.if %c -> f32 { scf.yield %a : f32 } else { scf.yield %x : f32 }
      scf.if %c { cf.assert %c, "must hold" }
      scf.yield %b : f32
    } {a.note}
    %1 = scf.while (%a = %0) : (f32) -> f32 {
      scf.condition(%c) %a : f32
    } do {
    ^bb0(%b: f32):
      scf.yield %b : f32
    }
    scf.index_switch %n
    case 2 { scf.yield }
    default { }
    scf.forall (%i, %j) in (4, %n) { }
    affine.for %i = 0 to %n step 2 {
      affine.if affine_set<(d) : (d - 2 >= 0)>(%i) {
        %v = affine.load %m[%i + 1, symbol(%n)] : !m
        affine.store %v, %m[0, %i] : !m
      }
    }
    cf.cond_br %c, ^first, ^second(%1 : f32)
  ^last:
    return %late : f32
  ^first:
    cf.br ^second(%x : f32)
  ^second(%y: f32):
    %late = arith.negf %y : f32
    cf.br ^last
  }
  func.func @memrefs(%m: !m, %raw: memref<?xi8>, %n: index, %x: f32) {
    %0 = memref.alloc(%n) {alignment = 64 : i64} : memref<?x4xf32>
    %1 = memref.subview %m[%n, 0] [1, %n] [1, 2] : !m to memref<?xf32, strided<[2], offset: ?>>
    %2 = memref.reinterpret_cast %m to offset: [%n], sizes: [4, 4], strides: [%n, 1] : !m to memref<4x4xf32, strided<[?, 1], offset: ?>>
    %3 = memref.view %raw[%n][%n] : memref<?xi8> to memref<?x2xf16>
    %4 = memref.collapse_shape %m [[0, 1]] : !m into memref<128xf32>
    %5 = memref.expand_shape %0 [[0, 1], [2]] output_shape [%n, 2, 4] : memref<?x4xf32> into memref<?x2x4xf32>
    %6 = memref.cast %m : !m to memref<?x?xf32, affine_map<(i, j)[s, o] -> (i * s + j + o)>>
    %7 = memref.load %m[%n, %n] : !m
    memref.store %7, %4[%n] : memref<128xf32>
    memref.copy %m, %m : !m to !m
    %8 = memref.dim %0, %n : memref<?x4xf32>
    %base, %offset, %sizes:2, %strides:2 = memref.extract_strided_metadata %m : !m -> memref<f32>, index, index, index, index, index
    %9 = memref.get_global @table : memref<2xi32>
    %10 = memref_ext.alloc_workspace() from %raw offset = [%n] : from memref<?xi8> to !m
    annotation.mark %0 {hivm.multi_buffer = 2 : i32} : memref<?x4xf32>
    memref.dealloc %0 : memref<?x4xf32>
    return
  }
  func.func @tensors(%t: !t, %m: !m, %n: index, %x: f32, %col: tensor<8xf32>, %sq: tensor<8x8xf32>) {
    %0 = tensor.empty(%n) : tensor<?x4xf32>
    %1 = tensor.extract_slice %t[0, %n] [8, 1] [1, 1] : !t to tensor<8xf32>
    %2 = tensor.insert_slice %1 into %t[0, 3] [8, 1] [1, 1] : tensor<8xf32> into !t
    %3 = tensor.concat dim(1) %t, %sq : (!t, tensor<8x8xf32>) -> tensor<8x24xf32>
    %4 = tensor.pad %col low[1] high[%n] {
    ^bb0(%i: index):
      tensor.yield %x : f32
    } : tensor<8xf32> to tensor<?xf32>
    %5 = tensor.from_elements %x, %x : tensor<2xf32>
    %6 = tensor.insert %x into %col[%n] : tensor<8xf32>
    %7 = bufferization.to_tensor %m restrict writable : !m
    bufferization.materialize_in_destination %7 in writable %m : (!t, !m) -> ()
    %8 = linalg.generic #trait ins(%t : !t) outs(%col : tensor<8xf32>) {
    ^bb0(%a: f32, %b: f32):
      %i = linalg.index 1 : index
      linalg.yield %a : f32
    } -> tensor<8xf32>
    %9 = linalg.reduce { arith.maximumf } ins(%t : !t) outs(%col : tensor<8xf32>) dimensions = [1]
    %10 = linalg.map { arith.subf } ins(%t, %7 : !t, !t) outs(%t : !t)
    %11 = linalg.broadcast ins(%col : tensor<8xf32>) outs(%t : !t) dimensions = [1]
    %12 = linalg.matmul_transpose_b ins(%t, %t : !t, !t) outs(%sq : tensor<8x8xf32>) -> tensor<8x8xf32>
    %13 = linalg.elemwise_binary {fun = #linalg.binary_fn<mul>} ins(%t, %x : !t, f32) outs(%t : !t) -> !t
    %mask = vector.create_mask %n : vector<16xi1>
    %14 = vector.transfer_read %m[%n, %n], %x, %mask {in_bounds = [true]} : !m, vector<16xf32>
    %15 = vector.transfer_write %14, %t[%n, %n] {in_bounds = [false]} : vector<16xf32>, !t
    return
  }
}
