// A dense layer in oneDNN, with its weights packed ahead in the layout that oneDNN prefers. The
// benchmark calls it through ctypes.
#include <cstdint>
#include <dnnl.hpp>
#include <unordered_map>

namespace {

using Layout = dnnl::memory::format_tag;

dnnl::memory::desc Matrix(int64_t rows, int64_t columns, Layout layout) {
  return {{rows, columns}, dnnl::memory::data_type::f32, layout};
}

struct Dense {
  template <typename Primitive>
  void Choose(const typename Primitive::desc& description, dnnl::memory weights) {
    const typename Primitive::primitive_desc chosen(description, engine);
    dnnl::memory packed(chosen.weights_desc(), engine);
    dnnl::reorder(weights, packed).execute(stream, weights, packed);
    stream.wait();
    primitive = Primitive(chosen);
    arguments[DNNL_ARG_WEIGHTS] = packed;
  }

  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream{engine};
  dnnl::primitive primitive;
  std::unordered_map<int, dnnl::memory> arguments;
};

}  // namespace

extern "C" {

// y[m, n] = x[m, k] * w[k, n]. oneDNN has two primitives for this, and either may be the faster.
void* DenseCreate(bool inner_product, int64_t m, int64_t k, int64_t n, float* x, float* w,
                  float* y) {
  auto* dense = new Dense;
  const dnnl::memory::desc source = Matrix(m, k, Layout::ab);
  const dnnl::memory::desc result = Matrix(m, n, Layout::ab);
  dense->arguments = {{DNNL_ARG_SRC, {source, dense->engine, x}},
                      {DNNL_ARG_DST, {result, dense->engine, y}}};
  if (inner_product) {
    dense->Choose<dnnl::inner_product_forward>(
        {dnnl::prop_kind::forward_inference, source, Matrix(n, k, Layout::any), result},
        {Matrix(n, k, Layout::ba), dense->engine, w});
  } else {
    dense->Choose<dnnl::matmul>({source, Matrix(k, n, Layout::any), result},
                                {Matrix(k, n, Layout::ab), dense->engine, w});
  }
  return dense;
}

void DenseRun(void* handle) {
  auto* dense = static_cast<Dense*>(handle);
  dense->primitive.execute(dense->stream, dense->arguments);
  dense->stream.wait();
}

void DenseDestroy(void* handle) { delete static_cast<Dense*>(handle); }

}  // extern "C"
