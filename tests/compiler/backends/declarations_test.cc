// Holds our own declarations of the libraries against their headers, where those are installed.

#include <gtest/gtest.h>

#include <cstddef>
#include <type_traits>

#include "compiler/runtime/libraries/blas_api.h"
#include "compiler/runtime/libraries/dnnl_api.h"

#if __has_include(<dnnl.h>)
#include <dnnl.h>
#include <dnnl_debug.h>
#endif
#if __has_include(<mkl.h>)
#include <mkl.h>
#elif __has_include(<cblas.h>)
#include <cblas.h>
#endif

namespace whet {
namespace {

// Whether two parameters travel alike. With `kWiden`, ours may be the wider integer.
template <typename Ours, typename Theirs, bool kWiden>
constexpr bool IsPassedAlike() {
  if constexpr (std::is_void_v<Ours> || std::is_floating_point_v<Ours> || std::is_void_v<Theirs> ||
                std::is_floating_point_v<Theirs>) {
    return std::is_same_v<Ours, Theirs>;
  } else {
    return std::is_pointer_v<Ours> == std::is_pointer_v<Theirs> &&
           (kWiden ? sizeof(Ours) >= sizeof(Theirs) : sizeof(Ours) == sizeof(Theirs));  // NOLINT
  }
}

template <bool kWiden = false, typename R, typename... A, typename S, typename... B>
constexpr bool IsCalledAlike(R (* /*ours*/)(A...), S (* /*theirs*/)(B...)) {
  return IsPassedAlike<R, S, false>() && (IsPassedAlike<A, B, kWiden>() && ...);
}

#if defined(DNNL_VERSION_MAJOR)

// Only the function's type is used, so that nothing is linked.
#define EXPECT_DECLARED(table, name) \
  EXPECT_TRUE(IsCalledAlike((table).name, static_cast<decltype(&dnnl_##name)>(nullptr))) << #name
#define EXPECT_NUMBER(ours, theirs) EXPECT_EQ(static_cast<int>(ours), static_cast<int>(theirs))

TEST(Declarations, HaveTheNumbersOfOneDnn) {
  EXPECT_NUMBER(kDnnlCpu, dnnl_cpu);
  EXPECT_NUMBER(kDnnlInOrder, dnnl_stream_in_order);
  EXPECT_NUMBER(kDnnlSequential, DNNL_RUNTIME_SEQ);
  EXPECT_NUMBER(kDnnlOpenMp, DNNL_RUNTIME_OMP);
  EXPECT_NUMBER(kDnnlMostDimensions, DNNL_MAX_NDIMS);
  EXPECT_NUMBER(kDnnlF32, dnnl_f32);
  EXPECT_NUMBER(kDnnlI32, dnnl_s32);
  EXPECT_NUMBER(kDnnlI8, dnnl_s8);
  EXPECT_NUMBER(kDnnlU8, dnnl_u8);
  EXPECT_NUMBER(kDnnlAnyLayout, dnnl_format_tag_any);
  EXPECT_NUMBER(kDnnlInference, dnnl_forward_inference);
  EXPECT_NUMBER(kDnnlDirect, dnnl_convolution_direct);
  EXPECT_NUMBER(kDnnlMaxPool, dnnl_pooling_max);
  EXPECT_NUMBER(kDnnlAveragePool, dnnl_pooling_avg_include_padding);
  EXPECT_NUMBER(kDnnlAccurateSoftmax, dnnl_softmax_accurate);
  EXPECT_NUMBER(kDnnlAdd, dnnl_binary_add);
  EXPECT_NUMBER(kDnnlUserScratchpad, dnnl_scratchpad_mode_user);
  EXPECT_NUMBER(kDnnlStrictMath, dnnl_fpmath_mode_strict);
  EXPECT_NUMBER(kDnnlQueryName, dnnl_query_impl_info_str);
  EXPECT_NUMBER(kDnnlQuerySource, dnnl_query_src_md);
  EXPECT_NUMBER(kDnnlQueryWeights, dnnl_query_weights_md);
  EXPECT_NUMBER(kDnnlQueryResult, dnnl_query_dst_md);
  EXPECT_NUMBER(kDnnlQueryScratchpad, dnnl_query_scratchpad_md);
  EXPECT_NUMBER(kDnnlQueryArgument, dnnl_query_exec_arg_md);
  EXPECT_NUMBER(kDnnlSource, DNNL_ARG_SRC);
  EXPECT_NUMBER(kDnnlSecondSource, DNNL_ARG_SRC_1);
  EXPECT_NUMBER(kDnnlResult, DNNL_ARG_DST);
  EXPECT_NUMBER(kDnnlWeights, DNNL_ARG_WEIGHTS);
  EXPECT_NUMBER(kDnnlBias, DNNL_ARG_BIAS);
  EXPECT_NUMBER(kDnnlScratchpad, DNNL_ARG_SCRATCHPAD);
  constexpr int kPostOp = DNNL_ARG_ATTR_MULTIPLE_POST_OP(0);
  EXPECT_TRUE(kPostOp == kDnnlEarlierPostOp || kPostOp == kDnnlLaterPostOp);
  constexpr bool kV2 = DNNL_VERSION_MAJOR == 2;
  EXPECT_NUMBER(kV2 ? +kDnnl2Tanh : +kDnnl3Tanh, dnnl_eltwise_tanh);
  EXPECT_NUMBER(kV2 ? +kDnnl2Linear : +kDnnl3Linear, dnnl_eltwise_linear);
  EXPECT_NUMBER(kV2 ? +kDnnl2Logistic : +kDnnl3Logistic, dnnl_eltwise_logistic);
  EXPECT_NUMBER(kV2 ? +kDnnl2Gelu : +kDnnl3Gelu, dnnl_eltwise_gelu_erf);
  EXPECT_EQ(offsetof(WhetDnnlVersion, cpu_runtime), offsetof(dnnl_version_t, cpu_runtime));
  EXPECT_EQ(offsetof(WhetDnnlArgument, memory), offsetof(dnnl_exec_arg_t, memory));
  EXPECT_EQ(sizeof(WhetDnnlArgument), sizeof(dnnl_exec_arg_t));
}

TEST(Declarations, HaveTheFunctionsOfOneDnn) {
  const WhetDnnlApi api{};
  EXPECT_DECLARED(api, version);
  EXPECT_DECLARED(api, fmt_tag2str);
  EXPECT_DECLARED(api, engine_create);
  EXPECT_DECLARED(api, engine_destroy);
  EXPECT_DECLARED(api, stream_create);
  EXPECT_DECLARED(api, stream_destroy);
  EXPECT_DECLARED(api, memory_desc_equal);
  EXPECT_DECLARED(api, memory_desc_get_size);
  EXPECT_DECLARED(api, memory_create);
  EXPECT_DECLARED(api, memory_get_memory_desc);
  EXPECT_DECLARED(api, memory_set_data_handle);
  EXPECT_DECLARED(api, memory_destroy);
  EXPECT_DECLARED(api, primitive_attr_create);
  EXPECT_DECLARED(api, primitive_attr_set_scratchpad_mode);
  EXPECT_DECLARED(api, primitive_attr_set_fpmath_mode);
  EXPECT_DECLARED(api, primitive_attr_set_post_ops);
  EXPECT_DECLARED(api, primitive_attr_destroy);
  EXPECT_DECLARED(api, post_ops_create);
  EXPECT_DECLARED(api, post_ops_append_binary);
  EXPECT_DECLARED(api, post_ops_destroy);
  EXPECT_DECLARED(api, reorder_primitive_desc_create);
  EXPECT_DECLARED(api, primitive_desc_query);
  EXPECT_DECLARED(api, primitive_desc_query_md);
  EXPECT_DECLARED(api, primitive_desc_destroy);
  EXPECT_DECLARED(api, primitive_create);
  EXPECT_DECLARED(api, primitive_execute);
  EXPECT_DECLARED(api, primitive_destroy);
  EXPECT_DECLARED(api, sgemm);
#if DNNL_VERSION_MAJOR == 2
  EXPECT_LE(sizeof(dnnl_memory_desc_t), kDnnl2TensorBytes);
  EXPECT_LE(sizeof(dnnl_convolution_desc_t), kDnnl2OperationBytes);  // The largest.
  EXPECT_DECLARED(api.v2, memory_desc_init_by_tag);
  EXPECT_DECLARED(api.v2, memory_desc_init_by_strides);
  EXPECT_DECLARED(api.v2, post_ops_append_sum);
  EXPECT_DECLARED(api.v2, post_ops_append_eltwise);
  EXPECT_DECLARED(api.v2, dilated_convolution_forward_desc_init);
  EXPECT_DECLARED(api.v2, matmul_desc_init);
  EXPECT_DECLARED(api.v2, pooling_forward_desc_init);
  EXPECT_DECLARED(api.v2, softmax_forward_desc_init);
  EXPECT_DECLARED(api.v2, eltwise_forward_desc_init);
  EXPECT_DECLARED(api.v2, primitive_desc_create);
#else
  EXPECT_DECLARED(api.v3, memory_desc_create_with_tag);
  EXPECT_DECLARED(api.v3, memory_desc_create_with_strides);
  EXPECT_DECLARED(api.v3, memory_desc_destroy);
  EXPECT_DECLARED(api.v3, post_ops_append_sum);
  EXPECT_DECLARED(api.v3, post_ops_append_eltwise);
  EXPECT_DECLARED(api.v3, convolution_forward_primitive_desc_create);
  EXPECT_DECLARED(api.v3, matmul_primitive_desc_create);
  EXPECT_DECLARED(api.v3, pooling_forward_primitive_desc_create);
  EXPECT_DECLARED(api.v3, softmax_forward_primitive_desc_create);
  EXPECT_DECLARED(api.v3, eltwise_forward_primitive_desc_create);
#endif
}

#endif

#if defined(OPENBLAS_VERSION) || defined(INTEL_MKL_VERSION)

#define EXPECT_BLAS(ours, theirs) \
  EXPECT_TRUE(IsCalledAlike<true>(api.ours, static_cast<decltype(&(theirs))>(nullptr))) << #ours

TEST(Declarations, AreThoseOfBlas) {
  const WhetBlasApi api{};
  EXPECT_EQ(+kCblasRowMajor, +CblasRowMajor);
  EXPECT_EQ(+kCblasColumnMajor, +CblasColMajor);
  EXPECT_EQ(+kCblasPlain, +CblasNoTrans);
  EXPECT_EQ(+kCblasTransposed, +CblasTrans);
  EXPECT_BLAS(sgemm, cblas_sgemm);
  EXPECT_BLAS(sgemv, cblas_sgemv);
#if defined(INTEL_MKL_VERSION)
  EXPECT_EQ(+kCblasPacked, +CblasPacked);
  EXPECT_EQ(+kCblasMatrixB, +CblasBMatrix);
  EXPECT_BLAS(get_version_string, MKL_Get_Version_String);
  EXPECT_BLAS(set_num_threads_local, MKL_Set_Num_Threads_Local);
  EXPECT_BLAS(pack_get_size, cblas_sgemm_pack_get_size);
  EXPECT_BLAS(pack, cblas_sgemm_pack);
  EXPECT_BLAS(compute, cblas_sgemm_compute);
#else
  EXPECT_EQ(kOpenBlasSerial, OPENBLAS_SEQUENTIAL);
  EXPECT_EQ(kOpenBlasPthreads, OPENBLAS_THREAD);
  EXPECT_EQ(kOpenBlasOpenMp, OPENBLAS_OPENMP);
  EXPECT_BLAS(get_config, openblas_get_config);
  EXPECT_BLAS(get_parallel, openblas_get_parallel);
  EXPECT_BLAS(get_num_threads, openblas_get_num_threads);
  EXPECT_BLAS(set_num_threads, openblas_set_num_threads);
#endif
}

#endif

}  // namespace
}  // namespace whet
