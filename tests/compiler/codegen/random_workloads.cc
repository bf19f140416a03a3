#include "tests/compiler/codegen/random_workloads.h"

#include <array>
#include <map>
#include <tuple>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "proto/status.h"

namespace whet {
namespace {

int64_t Wide(RandomSource& random) {
  return random.OneOf<int64_t>({1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 32, 33, 48, 64, 67, 96});
}

int64_t Narrow(RandomSource& random) { return random.OneOf<int64_t>({1, 2, 3, 5, 7, 8, 13, 14}); }

// Fills in the placeholders of a text, which are written as in {M}.
class Filler {
 public:
  explicit Filler(RandomSource& random) : random_(random) {}

  template <typename T>
  Filler& Set(const std::string& name, const T& value) {
    values_[Cat("{", name, "}")] = Cat(value);
    return *this;
  }

  // One time in three, the size stays a symbol.
  Filler& SetSize(const std::string& name, int64_t size) {
    if (random_.Between(0, 2) > 0) return Set(name, size);
    sizes_[name] = size;
    return Set(name, name);
  }

  // Twice, since a value may itself have placeholders.
  RandomWorkload Fill(const std::string& text) const {
    return {absl::StrReplaceAll(absl::StrReplaceAll(text, values_), values_), sizes_};
  }

 private:
  RandomSource& random_;
  std::map<std::string, std::string> values_;
  Sizes sizes_;
};

void SetTypes(Filler& filler, bool bytes) {
  filler.Set("x", bytes ? "u8" : "f32")
      .Set("w", bytes ? "i8" : "f32")
      .Set("y", bytes ? "i32" : "f32");
}

// The taps along three axes, and their stride.
using Window = std::array<int64_t, 4>;

RandomWorkload WithWindow(RandomSource& random, const Window& window, bool bytes,
                          bool dilated = false) {
  const auto [depth, rows, columns, stride] = window;
  Filler filler(random);
  SetTypes(filler, bytes);
  filler.Set("C", random.OneOf<int64_t>({1, 3, 17})).Set("N", Wide(random));
  filler.Set("D", random.Between(1, 3)).SetSize("H", Narrow(random));
  filler.SetSize("W", dilated ? Wide(random) : Narrow(random));
  std::vector<std::string> shape;
  std::vector<std::string> at;
  std::string terms;
  std::string taps;
  std::string lengths;
  for (const auto& [size, axis, length] :
       {std::tuple("D", "d", depth), {"H", "h", rows}, {"W", "w", columns}}) {
    const int64_t dilation = dilated ? random.OneOf<int64_t>({1, 2, 2, 3, 5}) : 1;
    const int64_t span = (length - 1) * dilation + 1;
    const int64_t before = random.Between(0, (span - 1) / 2);
    const int64_t after = random.Between(-1, (span - 1) / 2);
    shape.push_back(Cat(stride, " * ({", size, "} - 1) + ", span - before - after));
    const std::string tap = Cat(" + ", dilation, " * t", axis, " - ", before);
    at.push_back(Cat(stride, " * ", axis, length > 1 ? tap : ""));
    if (length == 1) continue;
    terms += Cat("t", axis, " < ", length, ", ");
    taps += Cat(", t", axis);
    lengths += Cat(", ", length);
  }
  filler.Set("shape", absl::StrJoin(shape, ", ")).Set("at", absl::StrJoin(at, ", "));
  filler.Set("terms", terms).Set("taps", taps).Set("lengths", lengths);
  return filler
      .Set("fill", random.OneOf<std::string>({"0", bytes ? "Z[]" : "0", bytes ? "9" : "0.5"}))
      .Fill(R"(
    input X: {x}[{shape}, {C}]
    input Z: {x}
    const K: {w}[{N}, {C}{lengths}]
    output Y[d, h, w, n]: {y}[{D}, {H}, {W}, {N}] =
        sum({terms}c < {C}, {y}(pad(X[{at}, c], {fill})) * {y}(K[n, c{taps}])))");
}

constexpr const char* kSoftmax = R"(
  input X: f32[{M}, {N}]
  let Top[m]: f32[{M}] = max(n < {N}, X[m, n])
  let E[m, n]: f32[{M}, {N}] = exp(X[m, n] - Top[m])
  let Total[m]: f32[{M}] = sum(n < {N}, E[m, n])
  output Y[m, n]: f32[{M}, {N}] = E[m, n] / Total[m])";

constexpr const char* kAttention = R"(
  input Q: f32[{M}, 2 * {C}]
  input K: f32[{N}, 2 * {C}]
  input V: f32[{N}, 2 * {C}]
  let S[h, m, n]: f32[2, {M}, {N}] = sum(d < {C}, Q[m, {C} * h + d] * K[n, {C} * h + d]) / 8
  let Top[h, m]: f32[2, {M}] = max(n < {N}, S[h, m, n])
  let E[h, m, n]: f32[2, {M}, {N}] = exp(S[h, m, n] - Top[h, m])
  let Z[h, m]: f32[2, {M}] = sum(n < {N}, E[h, m, n])
  output Y[m, h, d]: f32[{M}, 2, {C}] = sum(n < {N}, E[h, m, n] * V[n, {C} * h + d]) / Z[h, m])";

constexpr const char* kInvertedResidual = R"(
  input X: f32[{M}, {W}, 5]
  const A: f32[{C}, 5]
  const D: f32[{C}, 3, 3]
  const P: f32[{N}, {C}]
  let E[h, w, c]: f32[{M}, {W}, {C}] = max(sum(k < 5, X[h, w, k] * A[c, k]), 0)
  let F[h, w, c]: f32[({M} - 1) / {S} + 1, ({W} - 1) / {S} + 1, {C}] =
      min(sum(r < 3, s < 3, pad(E[{S} * h + r - 1, {S} * w + s - 1, c], 0) * D[c, r, s]), 6)
  output Y[h, w, n]: f32[({M} - 1) / {S} + 1, ({W} - 1) / {S} + 1, {N}] =
      sum(c < {C}, F[h, w, c] * P[n, c]))";

constexpr const char* kPooled = R"(
  input X: f32[3, {M}, {W}]
  const K: f32[{N}, 3, 3, 3]
  let C[h, w, n]: f32[{M}, {W}, {N}] =
      sum(r < 3, s < 3, c < 3, pad(X[c, h + r - 1, w + s - 1], 0) * K[n, c, r, s])
  output Y[h, w, n]: f32[({M} + 1) / 2, ({W} + 1) / 2, {N}] =
      maximum(r < 3, s < 3, pad(C[2 * h + r - 1, 2 * w + s - 1, n], -inf)))";

constexpr const char* kConcatenated = R"(
  input A: f32[{M}, {C}]
  input B: f32[{M}, {W}]
  const K: f32[{N}, {C} + {W}]
  let J[m, c]: f32[{M}, {C} + {W}] = max(when(c < {C}, A[m, c], B[m, c - {C}]), 0)
  output Y[m, n]: f32[{M}, {N}] = sum(c < {C} + {W}, J[m, c] * K[n, c]))";

constexpr const char* kUpsampled = R"(
  input X: f32[{M}, {N}]
  let T[n, m]: f32[{N}, {M}] = X[m, n] * 2
  let U[m, n]: f32[3 * {M}, {N}] = T[n, m / 3] + T[{N} - 1 - n, m % {M}]
  output Y[i]: f32[3 * {M} * {N}] = U[i / {N}, i % {N}])";

}  // namespace

RandomWorkload RandomDense(RandomSource& random) {
  Filler filler(random);
  SetTypes(filler, random.Between(0, 2) == 0);
  const bool constant = random.Between(0, 2) > 0;
  const bool transposed = random.Between(0, 1) == 0;
  const int64_t depth = Wide(random) * random.Between(1, 3);
  filler.SetSize("M", Wide(random)).Set("kind", constant ? "const" : "input");
  constant ? filler.Set("N", Wide(random)).Set("K", depth)
           : filler.SetSize("N", Wide(random)).SetSize("K", depth);
  filler.Set("shape", transposed ? "{N}, {K}" : "{K}, {N}").Set("at", transposed ? "n, k" : "k, n");
  return filler.Fill(R"(
    input X: {x}[{M}, {K}]
    {kind} W: {w}[{shape}]
    {kind} B: {y}[{N}]
    output Y[m, n]: {y}[{M}, {N}] = max(sum(k < {K}, {y}(X[m, k]) * {y}(W[{at}])) + B[n], -3))");
}

RandomWorkload RandomConvolution(RandomSource& random) {
  Filler filler(random);
  const bool bytes = random.Between(0, 2) == 0;
  SetTypes(filler, bytes);
  const int64_t window = random.Between(1, 3);
  const int64_t dilation = random.Between(1, 2);
  const int64_t padding = random.Between(0, 2);
  const int64_t least = std::max<int64_t>(1, dilation * (window - 1) + 1 - 2 * padding);
  const int64_t groups = random.OneOf<int64_t>({1, 1, 2, 17});
  filler.Set("R", window).Set("D", dilation).Set("P", padding).Set("S", random.Between(1, 2));
  filler.Set("G", groups)
      .Set("C", groups > 2 ? 1 : Wide(random))
      .Set("N", groups > 2 ? 1 : Wide(random));
  filler.SetSize("H", least + Narrow(random) / 2).SetSize("W", least + Narrow(random));
  filler.Set("OH", "({H} + 2 * {P} - {D} * ({R} - 1) - 1) / {S} + 1");
  filler.Set("OW", "({W} + 2 * {P} - {D} * ({R} - 1) - 1) / {S} + 1");
  filler.Set("row", "{S} * h + {D} * r - {P}").Set("column", "{S} * w + {D} * s - {P}");
  filler.Set("channel", "n / {N} * {C} + c").Set("fill", bytes ? "Z[]" : "0");
  filler.Set("kind", random.Between(0, 4) == 0 ? "input" : "const");
  if (random.Between(0, 3) == 0) {
    return filler.Fill(R"(
      input X: {x}[{G} * {C}, {H}, {W}]
      input Z: {x}
      {kind} K: {w}[{G} * {N}, {C}, {R}, {R}]
      output Y[n, h, w]: {y}[{G} * {N}, {OH}, {OW}] = sum(c < {C}, r < {R}, s < {R},
          {y}(pad(X[{channel}, {row}, {column}], {fill})) * {y}(K[n, c, r, s])))");
  }
  return filler.Fill(R"(
    input X: {x}[{H}, {W}, {G} * {C}]
    input Z: {x}
    {kind} K: {w}[{G} * {N}, {C}, {R}, {R}]
    output Y[h, w, n]: {y}[{OH}, {OW}, {G} * {N}] = sum(r < {R}, s < {R}, c < {C},
        {y}(pad(X[{row}, {column}, {channel}], {fill})) * {y}(K[n, c, r, s])))");
}

RandomWorkload RandomThreeByThree(RandomSource& random) {
  Filler filler(random);
  filler.SetSize("H", Narrow(random)).SetSize("W", Narrow(random)).Set("P", random.Between(0, 1));
  return filler.Set("B", random.Between(1, 2))
      .Set("C", Wide(random))
      .Set("N", Wide(random))
      .Fill(R"(
    input X: f32[{B}, {H} + 2 - 2 * {P}, {W} + 2 - 2 * {P}, {C}]
    input Skip: f32[{B}, {H}, {W}, {N}]
    const K: f32[{N}, {C}, 3, 3]
    output Y[b, h, w, n]: f32[{B}, {H}, {W}, {N}] = Skip[b, h, w, n] +
        sum(r < 3, s < 3, c < {C}, pad(X[b, h + r - {P}, w + s - {P}, c], 0) * K[n, c, r, s]))");
}

RandomWorkload RandomWindow(RandomSource& random) {
  const auto window = random.OneOf<Window>({{1, 1, 3, 1},
                                            {1, 1, 7, 1},
                                            {1, 7, 1, 1},
                                            {1, 1, 11, 1},
                                            {1, 1, 10, 3},
                                            {1, 2, 2, 1},
                                            {1, 3, 3, 2},
                                            {1, 5, 5, 1},
                                            {1, 3, 5, 1},
                                            {1, 7, 7, 2},
                                            {3, 3, 3, 1},
                                            {2, 3, 3, 2}});
  return WithWindow(random, window, false);
}

RandomWorkload RandomLongWindow(RandomSource& random) {
  const auto window = random.OneOf<Window>({{1, 1, 4, 1},
                                            {1, 1, 5, 1},
                                            {1, 1, 7, 1},
                                            {1, 7, 1, 1},
                                            {1, 1, 11, 1},
                                            {1, 7, 7, 1},
                                            {1, 1, 10, 3},
                                            {1, 7, 7, 2}});
  return WithWindow(random, window, false, /*dilated=*/window[3] == 1);
}

RandomWorkload RandomDilatedWindow(RandomSource& random) {
  const auto window = random.OneOf<Window>({{1, 1, 3, 1}, {1, 3, 3, 1}, {3, 3, 3, 1}});
  return WithWindow(random, window, false, /*dilated=*/true);
}

RandomWorkload RandomByteWindow(RandomSource& random) {
  if (random.Between(0, 2) == 0) return RandomLaidOutBytes(random, true);
  const auto window = random.OneOf<Window>({{1, 1, 3, 1},
                                            {1, 7, 1, 1},
                                            {1, 2, 2, 1},
                                            {1, 3, 3, 2},
                                            {1, 5, 5, 1},
                                            {1, 7, 7, 2},
                                            {3, 3, 3, 1}});
  return WithWindow(random, window, true);
}

RandomWorkload RandomByteLayer(RandomSource& random) {
  if (random.Between(0, 1) == 0) return RandomLaidOutBytes(random, false);
  Filler filler(random);
  filler.SetSize("M", Wide(random)).Set("K", Wide(random)).Set("N", 1 + Wide(random));
  return filler.Set("S", random.Between(1, 2)).Fill(R"(
    input X: u8[{S} * {M}, {K}]
    const W: i8[{N}, {K}]
    output Y[m, n]: i32[{M}, {N}] = sum(k < {K}, i32(W[n, k]) * i32(X[{S} * m, k])))");
}

RandomWorkload RandomGroup(RandomSource& random) {
  const std::string text = random.OneOf<std::string>(
      {kSoftmax, kAttention, kInvertedResidual, kPooled, kConcatenated, kUpsampled});
  Filler filler(random);
  filler.SetSize("M", Narrow(random)).Set("W", Narrow(random)).Set("C", Wide(random));
  text.find("const") == std::string::npos ? filler.SetSize("N", Wide(random))
                                          : filler.Set("N", Wide(random));
  return filler.Set("S", random.Between(1, 2)).Fill(text);
}

RandomWorkload RandomConcatenation(RandomSource& random) {
  const std::string type = random.OneOf<std::string>({"f32", "f32", "u8", "i64"});
  std::vector<int64_t> shape(random.Between(1, 3));
  std::vector<std::string> axes;
  for (int64_t& extent : shape) {
    extent = &extent == &shape.back() ? Wide(random) : Narrow(random);
    axes.push_back(Cat("i", axes.size()));
  }
  const int64_t axis = random.Between(0, std::ssize(shape) - 1);
  std::string inputs;
  std::string value;
  int64_t end = 0;
  for (int64_t piece = random.Between(2, 7); piece > 0; --piece) {
    shape[axis] = axis + 1 == std::ssize(shape) ? Wide(random) : Narrow(random);
    inputs += Cat("input X", piece, ": ", type, "[", absl::StrJoin(shape, ", "), "]\n");
    std::vector<std::string> at = axes;
    at[axis] += Cat(" - ", end);
    const std::string read = Cat("X", piece, "[", absl::StrJoin(at, ", "), "]");
    value = end == 0 ? read
            : random.Between(0, 1) == 0
                ? Cat("when(i", axis, " < ", end, ", ", value, ", ", read, ")")
                : Cat("when(3 * i", axis, " > ", 3 * end - 2, ", ", read, ", ", value, ")");
    end += shape[axis];
  }
  shape[axis] = end;
  return {Cat(inputs, "output Y[", absl::StrJoin(axes, ", "), "]: ", type, "[",
              absl::StrJoin(shape, ", "), "] = ", value)};
}

RandomWorkload RandomAttention(RandomSource& random) {
  Filler filler(random);
  filler.SetSize("M", Narrow(random))
      .SetSize("P", random.Between(0, 1) * Wide(random))
      .Set("C", Wide(random));
  filler.Set("key", random.OneOf<std::string>(
                        {"K[h, n, d]", "when(n < {P}, Past[h, n, d], New[n - {P}, h, d])"}));
  filler.Set("masked", random.OneOf<std::string>({"S[h, m, n]", "S[h, m, n] + Mask[n]",
                                                  "when(n <= {P} + m, S[h, m, n], -inf)"}));
  return filler.Fill(R"(
    input Q: f32[{M}, 3, {C}]
    input New: f32[{M}, 3, {C}]
    input Past: f32[3, {P}, {C}]
    input K: f32[3, {P} + {M}, {C}]
    input V: f32[3, {P} + {M}, {C}]
    input Mask: f32[{P} + {M}]
    let S[h, m, n]: f32[3, {M}, {P} + {M}] = sum(d < {C}, Q[m, h, d] * {key}) / 8
    let T[h, m, n]: f32[3, {M}, {P} + {M}] = {masked}
    let Top[h, m]: f32[3, {M}] = max(n < {P} + {M}, T[h, m, n])
    let E[h, m, n]: f32[3, {M}, {P} + {M}] = exp(T[h, m, n] - Top[h, m])
    let Z[h, m]: f32[3, {M}] = sum(n < {P} + {M}, E[h, m, n])
    output Y[m, h, d]: f32[{M}, 3, {C}] = sum(n < {P} + {M}, E[h, m, n] * V[h, n, d]) / Z[h, m])");
}

}  // namespace whet
