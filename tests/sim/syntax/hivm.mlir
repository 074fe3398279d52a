// Every HIVM op of the vendor's release 1.2, with its optional clauses. It verifies, but is not meant to run.
#ub = #hivm.address_space<ub>
#gm = #hivm.address_space<gm>
!f = memref<16x32xf32, #ub>
!h = memref<16x32xf16, #ub>
!i = memref<16x32xi32, #ub>
!s = memref<16x32xi16, #ub>
!m = memref<16x32xi1, #ub>
!col = memref<16x1xf32, #ub>
!icol = memref<16x1xi32, #ub>
!wide = memref<16x64xf32, #ub>
!g = memref<16x32xf32, #gm>
!tmp = memref<512xf32, #ub>
!t = tensor<32x32xf16>
!acc = tensor<32x32xf32>
func.func @vector(%f: !f, %h: !h, %i: !i, %s: !s, %m: !m, %col: !col, %icol: !icol, %wide: !wide, %tmp: !tmp,
                  %x: f32, %n: index, %k: i32, %tall: memref<32x16xf32, #ub>, %row: memref<32xi16, #ub>,
                  %irow: memref<32xi32, #ub>, %count: memref<1xi32, #ub>, %bits: memref<32xi1, #ub>, %t: !t) {
  hivm.hir.vexp ins(%f : !f) outs(%f : !f)
  hivm.hir.vabs ins(%f : !f) outs(%f : !f) temp_buffer(%tmp : !tmp)
  hivm.hir.vln ins(%col : !col) outs(%f : !f) broadcast = [1]
  hivm.hir.vrelu ins(%f : !f) outs(%f : !f)
  hivm.hir.vrsqrt ins(%f : !f) outs(%f : !f)
  hivm.hir.vsqrt ins(%f : !f) outs(%f : !f)
  hivm.hir.vtanh ins(%f : !f) outs(%f : !f)
  hivm.hir.vsin ins(%f : !f) outs(%f : !f)
  hivm.hir.vcos ins(%f : !f) outs(%f : !f)
  hivm.hir.verf ins(%f : !f) outs(%f : !f)
  hivm.hir.vrec ins(%f : !f) outs(%f : !f)
  hivm.hir.vnot ins(%s : !s) outs(%s : !s)
  hivm.hir.vcast ins(%f : !f) outs(%h : !h)
  hivm.hir.vcast ins(%f : !f) outs(%i : !i) round_mode = <floor> cast = <cast_signed>
  hivm.hir.vadd {note = "kept"} ins(%f, %x : !f, f32) outs(%f : !f)
  %sum = hivm.hir.vadd ins(%t, %t : !t, !t) outs(%t : !t) -> !t
  hivm.hir.vmul ins(%f, %col : !f, !col) outs(%f : !f) temp_buffer(%tmp : !tmp) broadcast = [1]
  hivm.hir.vmulext ins(%i, %i : !i, !i) outs(%i, %i : !i, !i)
  hivm.hir.vmulextui ins(%i, %i : !i, !i) outs(%i, %i : !i, !i)
  hivm.hir.vsub ins(%f, %f : !f, !f) outs(%f : !f)
  hivm.hir.vdiv ins(%f, %f : !f, !f) outs(%f : !f)
  hivm.hir.vmax ins(%f, %f : !f, !f) outs(%f : !f)
  hivm.hir.vmin ins(%f, %f : !f, !f) outs(%f : !f)
  hivm.hir.vor ins(%s, %s : !s, !s) outs(%s : !s)
  hivm.hir.vand ins(%s, %s : !s, !s) outs(%s : !s)
  hivm.hir.vxor ins(%s, %s : !s, !s) outs(%s : !s)
  hivm.hir.vmod ins(%i, %i : !i, !i) outs(%i : !i)
  hivm.hir.vshl ins(%i, %k : !i, i32) outs(%i : !i)
  hivm.hir.vshr ins(%i, %k : !i, i32) outs(%i : !i) round : false
  hivm.hir.vcmp ins(%f, %f : !f, !f) outs(%m : !m) compare_mode = <ge>
  hivm.hir.vpow ins(%i, %i : !i, !i) outs(%i : !i)
  hivm.hir.vsel ins(%m, %f, %x : !m, !f, f32) outs(%f : !f)
  hivm.hir.vbrc ins(%x : f32) outs(%f : !f)
  hivm.hir.vbrc ins(%col : !col) outs(%f : !f) temp_buffer(%tmp : !tmp) broadcast_dims = [1]
  hivm.hir.vreduce <sum> ins(%f : !f) outs(%col : !col) reduce_dims = [1]
  hivm.hir.vreduce <max_with_index_left> ins(%f : !f) indices(%i : !i) outs(%col, %icol : !col, !icol) temp_buffer(%tmp : !tmp) reduce_dims = [1]
  hivm.hir.vtranspose ins(%f : !f) outs(%tall : memref<32x16xf32, #ub>) permutation = [1, 0]
  hivm.hir.varange offset[%n] strides[%n, %n] outs(%i : !i)
  hivm.hir.vinterleave ins(%f, %f : !f, !f) outs(%wide : !wide) interleave_channel_nums = 2
  hivm.hir.vdeinterleave ins(%wide : !wide) outs(%f : !f) channel_num = 2 index_mode = <CHANNEL_1>
  hivm.hir.vflip ins(%f : !f) outs(%f : !f) flip_axis = 1
  hivm.hir.vmulextended ins(%row, %row : memref<32xi16, #ub>, memref<32xi16, #ub>) outs(%row, %row : memref<32xi16, #ub>, memref<32xi16, #ub>)
  hivm.hir.vpad ins(%f : !f) outs(%wide : !wide) low[0, %n] high[0, 8] pad_value %x : f32
  hivm.hir.vconcat dim(1) ins(%f, %f : !f, !f) outs(%wide : !wide)
  hivm.hir.vgather ins(%wide : !wide) indices(%i : !i) outs(%f : !f)
  hivm.hir.vgathermask ins(%row : memref<32xi16, #ub>) mask(%bits : memref<32xi1, #ub>) outs(%row, %count : memref<32xi16, #ub>, memref<1xi32, #ub>)
  hivm.hir.vcumprod ins(%f : !f) outs(%f : !f) cum_dims = [0] reverse = false
  hivm.hir.vcumsum ins(%f : !f) outs(%f : !f) cum_dims = [1] reverse = true
  hivm.hir.vsort ins(%f : !f) outs(%f, %i : !f, !i) descending = true sort_axis = -1
  return
}
func.func @dma(%f: !f, %g: !g, %wide: !wide, %x: f32, %n: index, %yes: i1, %t: !t, %acc: !acc, %i: !i,
               %out: memref<32x32xf16>, %flat: memref<?xf32>, %at: tensor<8xi32>, %some: tensor<8xf32>, %k: i32) {
  hivm.hir.load ins(%g : !g) outs(%f : !f)
  hivm.hir.load ins(%g : !g) outs(%wide : !wide) pad_mode = <PadValue> pad_value = %x : f32 left_padding_num = %n : index init_out_buffer = true right_padding_num = %n : index init_condition = %yes : i1 may_implicit_transpose_with_last_axis = false core_type = <VECTOR>
  hivm.hir.store ins(%f : !f) outs(%g : !g) atomic = <add>
  hivm.hir.copy ins(%f : !f) outs(%f : !f) collapse_reassociation = [[0, 1]]
  %nz = hivm.hir.nd2nz {dst_continuous} ins(%out : memref<32x32xf16>) outs(%t : !t) -> !t
  hivm.hir.nz2nd ins(%t : !t) outs(%out : memref<32x32xf16>)
  hivm.hir.fixpipe {enable_nz2nd, pre_quant = #hivm.fixpipe_pre_quant_mode<F322F16>} ins(%acc : !acc) outs(%out : memref<32x32xf16>) unit_flag_mode([#hivm.unit_flag<ENABLED_WITH_UPDATE>]) unit_flag_cond(%yes)
  hivm.hir.atomic_cas ins(%f, %f : !f, !f) outs(%g : !g)
  hivm.hir.atomic_xchg ins(%f : !f) outs(%g : !g)
  hivm.hir.atomic_rmw ins(%f : !f) outs(%g : !g) atomic_kind = <max>
  %got = hivm.hir.gather_load ins(%flat : memref<?xf32>, %at : tensor<8xi32>, %k : i32) outs(%some : tensor<8xf32>) -> tensor<8xf32>
  hivm.hir.scatter_store ins(%at : tensor<8xi32>, %some : tensor<8xf32>, %k : i32) outs(%flat : memref<?xf32>)
  hivm.hir.indirect_store ins(%some : tensor<8xf32>, %at : tensor<8xi32>) outs(%flat : memref<?xf32>)
  return
}
func.func @cube(%t: !t, %acc: !acc, %yes: i1, %n: index, %e: i64, %bias: tensor<1x32xf32>, %b: tensor<2x32x32xf16>, %bacc: tensor<2x32x32xf32>,
                %tokens: tensor<2xi64>, %w1: tensor<32x32x3xf16>, %o1: tensor<32x30xf32>, %w2: tensor<2x2x3x3xf16>, %o2: tensor<2x30x30xf32>,
                %x3: tensor<2x8x8x8xf16>, %w3: tensor<2x2x3x3x3xf16>, %o3: tensor<2x6x6x6xf32>) {
  %0 = hivm.hir.mmadL1 {b_transpose} ins(%t, %t, %yes, %n, %n, %n, %bias : !t, !t, i1, index, index, index, tensor<1x32xf32>) outs(%acc : !acc) sync_related_args(%e, %e, %e, %e, %e, %e, %e : i64, i64, i64, i64, i64, i64, i64) -> !acc
  %1 = hivm.hir.batchMmadL1 ins(%b, %b, %yes, %n, %n, %n : tensor<2x32x32xf16>, tensor<2x32x32xf16>, i1, index, index, index) outs(%bacc : tensor<2x32x32xf32>) -> tensor<2x32x32xf32>
  %2 = hivm.hir.Conv1dL1 {groups = 1 : i32, padding = 0 : i32} ins(%t, %w1, %yes : !t, tensor<32x32x3xf16>, i1) outs(%o1 : tensor<32x30xf32>) -> tensor<32x30xf32>
  %3 = hivm.hir.Conv2dL1 {groups = 1 : i32, padding = 0 : i32} ins(%b, %w2, %yes : tensor<2x32x32xf16>, tensor<2x2x3x3xf16>, i1) outs(%o2 : tensor<2x30x30xf32>) -> tensor<2x30x30xf32>
  %4 = hivm.hir.Conv3dL1 {groups = 1 : i32, padding = 0 : i32} ins(%x3, %w3, %yes : tensor<2x8x8x8xf16>, tensor<2x2x3x3x3xf16>, i1) outs(%o3 : tensor<2x6x6x6xf32>) -> tensor<2x6x6x6xf32>
  %5 = hivm.hir.matmul ins(%t, %t : !t, !t) outs(%t : !t) b_transpose block_sizes(%e, %e, %e : i64, i64, i64) process_sizes(%e, %e, %e : i64, i64, i64) swizzle_offset = %e : i64 swizzle_direction = %e : i64 epilogue_p_tiles = %e : i64 -> !t
  %6 = hivm.hir.mix_matmul ins(%t, %t : !t, !t) post_vector_func_ins(%t : !t) workspace_ins(%t : !t) outs(%t : !t) a_transpose -> !t
  %7 = hivm.hir.mix_group_matmul ins(%b, %t, %tokens : tensor<2x32x32xf16>, !t, tensor<2xi64>) post_vector_func_outs(%t : !t) outs(%t : !t) -> !t
  %8 = hivm.hir.convert_layout %t output_shape [2, 2, 16, 16] {dstLayout = #hivm.data_layout<Fractal, fractalSizes = [16, 16]>, srcLayout = #hivm.data_layout<ND>} : (!t) -> tensor<2x2x16x16xf16>
  return
}
func.func @other(%e: i64, %n: index, %locks: memref<?xi8>, %ptr: !llvm.ptr<1>, %g: !g, %t: !t) {
  hivm.hir.set_flag[<PIPE_MTE2>, <PIPE_V>, <EVENT_ID3>]
  hivm.hir.wait_flag[#hivm.pipe<PIPE_MTE2>, <PIPE_V>, %e]
  hivm.hir.pipe_barrier[<PIPE_ALL>]
  hivm.hir.sync_block[<ALL_VECTOR>, 3 : i16] ffts_base_addr = %e tvector_pipe = <PIPE_MTE3>
  hivm.hir.sync_block_set[<CUBE>, <PIPE_FIX>, <PIPE_S>] flag = %e ffts_base_addr = %e sync_instr_mode = <INTER_BLOCK_SYNCHRONIZATION>
  hivm.hir.sync_block_wait[<VECTOR>, <PIPE_FIX>, <PIPE_S>] flag = 2
  %lock = hivm.hir.create_sync_block_lock from %locks : from memref<?xi8> to memref<1xi64>
  hivm.hir.sync_block_lock lock_var(%lock : memref<1xi64>)
  hivm.hir.sync_block_unlock lock_var(%lock : memref<1xi64>)
  hivm.hir.free_lock_var lock_var(%lock : memref<1xi64>)
  %0 = hivm.hir.get_block_idx -> i64
  %1 = hivm.hir.get_block_num -> i64
  %2 = hivm.hir.get_sub_block_idx -> i64
  %3 = hivm.hir.get_sub_block_num -> i64
  %4 = hivm.hir.get_sys_cnt -> i64
  hivm.hir.set_mask_norm
  %5 = hivm.hir.load_scalar %ptr : !llvm.ptr<1> -> f32
  hivm.hir.set_atomic kind = <add>[type = f32]
  hivm.hir.set_ctrl true at ctrl[48]
  hivm.hir.dcci(<single_cache_line>, <out>, %g : !g)
  %6 = hivm.hir.pointer_cast(%e, %e) [%n] : memref<?x8xf32, #ub>
  %7 = hivm.hir.bitcast %t : !t -> tensor<32x32xi16>
  hivm.hir.set_ffts_base_addr %e
  hivm.hir.init_debug
  hivm.hir.debug {debugtype = "print", hex = false, prefix = "t\0A\22: ", tcoretype = #hivm.tcore_type<VECTOR>} %t : !t
  hivm.hir.finish_debug
  %8 = hivm.hir.custom {hivm.pipe = #hivm.pipe<PIPE_V>, hivm.tcore_type = #hivm.tcore_type<VECTOR>, hivm.vf_mode = #hivm.vf_mode<SIMD>, symbol = "mine"} "mine" ins(%t : !t) outs(%t : !t) -> !t
  %9 = hivm.hir.custom_macro {hivm.pipe_in = #hivm.pipe<PIPE_MTE2>, hivm.pipe_out = #hivm.pipe<PIPE_V>, hivm.tcore_type = #hivm.tcore_type<VECTOR>, hivm.vf_mode = #hivm.vf_mode<SIMD>, symbol = "mine"} "mine" ins(%t : !t) outs(%t : !t) -> !t
  return
}
