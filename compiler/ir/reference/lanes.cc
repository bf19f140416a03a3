#include "compiler/ir/reference/lanes.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <type_traits>

namespace whet::reference {
namespace {

template <typename A, typename Out, typename F>
[[gnu::always_inline]] inline void MapLanes(const A* a, Out* out, int n, F f) {
  // NOLINTNEXTLINE(bugprone-signed-char-misuse): an i8 is a number, and keeps its sign.
  for (int i = 0; i < n; ++i) out[i] = static_cast<Out>(f(a[i]));
}

template <typename A, typename Out, typename F>
[[gnu::always_inline]] inline void ZipLanes(const A* a, const A* b, Out* out, int n, F f) {
  for (int i = 0; i < n; ++i) out[i] = static_cast<Out>(f(a[i], b[i]));
}

// Rounds or wraps results to their type. An f32 sum, difference, product, quotient or root that
// was computed in double comes out exactly as IEEE has it.
void FitToType(Lanes out, int n) {
  if (out.type == Type::kBool || ByteSize(out.type) == 8) return;
  WithStorage(out.type, [&]<typename T>(T) {
    if constexpr (std::is_integral_v<T>) {
      MapLanes(out.integers, out.integers, n, [](int64_t x) { return static_cast<T>(x); });
    } else {
      MapLanes(out.reals, out.reals, n, [](double x) { return static_cast<T>(x); });
    }
  });
}

int64_t WrappingNegate(int64_t x) { return static_cast<int64_t>(-static_cast<uint64_t>(x)); }

void RealUnaryLanes(Op op, const double* a, double* out, int n) {
  switch (op) {
    case Op::kNeg:
      return MapLanes(a, out, n, [](double x) { return -x; });
    case Op::kAbs:
      return MapLanes(a, out, n, [](double x) { return std::abs(x); });
    case Op::kFloor:
      return MapLanes(a, out, n, [](double x) { return std::floor(x); });
    case Op::kCeil:
      return MapLanes(a, out, n, [](double x) { return std::ceil(x); });
    case Op::kRound:
      return MapLanes(a, out, n, [](double x) { return std::nearbyint(x); });
    case Op::kSqrt:
      return MapLanes(a, out, n, [](double x) { return std::sqrt(x); });
    case Op::kExp:
      return MapLanes(a, out, n, [](double x) { return std::exp(x); });
    case Op::kExpm1:
      return MapLanes(a, out, n, [](double x) { return std::expm1(x); });
    case Op::kLog:
      return MapLanes(a, out, n, [](double x) { return std::log(x); });
    case Op::kLog1p:
      return MapLanes(a, out, n, [](double x) { return std::log1p(x); });
    case Op::kTanh:
      return MapLanes(a, out, n, [](double x) { return std::tanh(x); });
    case Op::kAtan:
      return MapLanes(a, out, n, [](double x) { return std::atan(x); });
    case Op::kTan:
      return MapLanes(a, out, n, [](double x) { return std::tan(x); });
    case Op::kErf:
      return MapLanes(a, out, n, [](double x) { return std::erf(x); });
    case Op::kErfc:
      return MapLanes(a, out, n, [](double x) { return std::erfc(x); });
    case Op::kSin:
      return MapLanes(a, out, n, [](double x) { return std::sin(x); });
    default:
      return MapLanes(a, out, n, [](double x) { return std::cos(x); });
  }
}

// The operators that are written alike for floats and integers. Returns false for any other.
// Values are compared as T.
template <typename T, typename Held>
bool OrderLanes(Op op, const Held* a, const Held* b, Held* out, int64_t* truth, int n) {
  if (op == Op::kMin) ZipLanes(a, b, out, n, [](T x, T y) { return y < x ? y : x; });
  if (op == Op::kMax) ZipLanes(a, b, out, n, [](T x, T y) { return x < y ? y : x; });
  if (op == Op::kEq) ZipLanes(a, b, truth, n, [](T x, T y) { return x == y; });
  if (op == Op::kLt) ZipLanes(a, b, truth, n, [](T x, T y) { return x < y; });
  if (op == Op::kLe) ZipLanes(a, b, truth, n, [](T x, T y) { return x <= y; });
  return op == Op::kMin || op == Op::kMax || (op >= Op::kEq && op <= Op::kLe);
}

void RealBinaryLanes(Op op, const double* a, const double* b, double* out, int n) {
  switch (op) {
    case Op::kAdd:
      return ZipLanes(a, b, out, n, std::plus());
    case Op::kSub:
      return ZipLanes(a, b, out, n, std::minus());
    case Op::kMul:
      return ZipLanes(a, b, out, n, std::multiplies());
    case Op::kDiv:
      return ZipLanes(a, b, out, n, std::divides());
    case Op::kRem:
      return ZipLanes(a, b, out, n, [](double x, double y) { return std::fmod(x, y); });
    case Op::kMinimum:
      return ZipLanes(a, b, out, n,
                      [](double x, double y) { return y < x || std::isnan(y) ? y : x; });
    case Op::kMaximum:
      return ZipLanes(a, b, out, n,
                      [](double x, double y) { return x < y || std::isnan(y) ? y : x; });
    default:
      return ZipLanes(a, b, out, n, [](double x, double y) { return std::pow(x, y); });
  }
}

void IntegerBinaryLanes(Op op, const int64_t* a, const int64_t* b, int64_t* out, int n) {
  switch (op) {
    case Op::kAdd:
      return ZipLanes(a, b, out, n, [](uint64_t x, uint64_t y) { return x + y; });
    case Op::kSub:
      return ZipLanes(a, b, out, n, [](uint64_t x, uint64_t y) { return x - y; });
    case Op::kMul:
      return ZipLanes(a, b, out, n, [](uint64_t x, uint64_t y) { return x * y; });
    case Op::kDiv:
      return ZipLanes(a, b, out, n, [](int64_t x, int64_t y) {
        if (y == -1) return WrappingNegate(x);
        return y == 0 ? 0 : x / y;
      });
    case Op::kRem:
      return ZipLanes(a, b, out, n,
                      [](int64_t x, int64_t y) { return y == 0 || y == -1 ? 0 : x % y; });
    case Op::kAnd:
      return ZipLanes(a, b, out, n, std::bit_and());
    default:
      return ZipLanes(a, b, out, n, std::bit_or());
  }
}

void UnsignedBinaryLanes(Op op, const int64_t* a, const int64_t* b, int64_t* out, int n) {
  switch (op) {
    case Op::kDiv:
      return ZipLanes(a, b, out, n, [](uint64_t x, uint64_t y) { return y == 0 ? 0 : x / y; });
    case Op::kRem:
      return ZipLanes(a, b, out, n, [](uint64_t x, uint64_t y) { return y == 0 ? 0 : x % y; });
    default:
      return IntegerBinaryLanes(op, a, b, out, n);
  }
}

void BitwiseLanes(Op op, uint64_t width, const int64_t* a, const int64_t* b, int64_t* out, int n) {
  const uint64_t mask = UINT64_MAX >> (64 - width);
  switch (op) {
    case Op::kBitAnd:
      return ZipLanes(a, b, out, n, std::bit_and());
    case Op::kBitOr:
      return ZipLanes(a, b, out, n, std::bit_or());
    case Op::kBitXor:
      return ZipLanes(a, b, out, n, std::bit_xor());
    case Op::kShiftLeft:
      return ZipLanes(a, b, out, n, [=](uint64_t x, uint64_t y) { return y < width ? x << y : 0; });
    default:
      return ZipLanes(a, b, out, n,
                      [=](uint64_t x, uint64_t y) { return y < width ? (x & mask) >> y : 0; });
  }
}

WHET_FOR_EACH_CPU void MultiplyAddWide(const int64_t* a, uint64_t scale, const int64_t* b,
                                       int64_t* out, int n) {
  ZipLanes(a, b, out, n, [scale](uint64_t x, uint64_t y) { return x + scale * y; });
}

WHET_FOR_EACH_CPU void NarrowMaskWide(const int64_t* mask, const int64_t* a, int64_t* out, int n) {
  ZipLanes(mask, a, out, n, [](uint64_t on, uint64_t x) { return on & (~x >> 63); });
}

}  // namespace

void CastLanes(Lanes a, Lanes out, int n) {
  if (out.type == Type::kBool && IsFloat(a.type)) {
    MapLanes(a.reals, out.integers, n, [](double x) { return x != 0; });
  } else if (out.type == Type::kBool) {
    MapLanes(a.integers, out.integers, n, [](int64_t x) { return x != 0; });
  } else if (IsFloat(a.type) && IsFloat(out.type)) {
    MapLanes(a.reals, out.reals, n, std::identity());
  } else if (IsFloat(a.type)) {
    MapLanes(a.reals, out.integers, n, [&](double x) { return SaturateReal(out.type, x); });
  } else if (IsFloat(out.type) && a.type == Type::kU64) {
    MapLanes(a.integers, out.reals, n,
             [&](int64_t x) { return RoundInteger(a.type, out.type, x); });
  } else if (IsFloat(out.type) && out.type != Type::kF64) {
    MapLanes(a.integers, out.reals, n, [](int64_t x) { return static_cast<float>(x); });
  } else if (IsFloat(out.type)) {
    MapLanes(a.integers, out.reals, n, std::identity());
  } else {
    MapLanes(a.integers, out.integers, n, std::identity());
  }
  FitToType(out, n);
}

void UnaryLanes(Op op, Lanes a, Lanes out, int n) {
  if (IsFloat(a.type)) {
    RealUnaryLanes(op, a.reals, out.reals, n);
  } else if (op == Op::kNot) {
    MapLanes(a.integers, out.integers, n, [](int64_t x) { return x == 0; });
  } else {
    const bool is_signed = IsSigned(a.type);
    MapLanes(a.integers, out.integers, n, [=](int64_t x) {
      return op == Op::kNeg || (is_signed && x < 0) ? WrappingNegate(x) : x;
    });
  }
  FitToType(out, n);
}

void BinaryLanes(Op op, Lanes a, Lanes b, Lanes out, int n) {
  if (IsFloat(a.type)) {
    if (OrderLanes<double>(op, a.reals, b.reals, out.reals, out.integers, n)) return;
    RealBinaryLanes(op, a.reals, b.reals, out.reals, n);
  } else if (IsBitwise(op)) {
    BitwiseLanes(op, 8 * ByteSize(a.type), a.integers, b.integers, out.integers, n);
  } else if (a.type == Type::kU64) {
    if (OrderLanes<uint64_t>(op, a.integers, b.integers, out.integers, out.integers, n)) return;
    UnsignedBinaryLanes(op, a.integers, b.integers, out.integers, n);
  } else {
    if (OrderLanes<int64_t>(op, a.integers, b.integers, out.integers, out.integers, n)) return;
    IntegerBinaryLanes(op, a.integers, b.integers, out.integers, n);
  }
  FitToType(out, n);
}

void SelectLanes(const int64_t* condition, Lanes a, Lanes b, Lanes out, int n) {
  const auto choose = [&](const auto* if_true, const auto* if_false, auto* result) {
    for (int i = 0; i < n; ++i) result[i] = condition[i] != 0 ? if_true[i] : if_false[i];
  };
  if (IsFloat(out.type)) {
    choose(a.reals, b.reals, out.reals);
  } else {
    choose(a.integers, b.integers, out.integers);
  }
}

void FillLanes(const ExprNode& literal, Lanes out, int n) {
  if (IsFloat(out.type)) {
    std::fill_n(out.reals, n, literal.real);
  } else {
    std::fill_n(out.integers, n, literal.integer);
  }
}

void MultiplyAddLanes(const int64_t* a, int64_t scale, const int64_t* b, int64_t* out, int n) {
  MultiplyAddWide(a, scale, b, out, n);
}

void NarrowMask(const int64_t* mask, const int64_t* a, int64_t* out, int n) {
  NarrowMaskWide(mask, a, out, n);
}

void AtomLanes(Atom::Kind kind, const int64_t* a, const int64_t* b, int64_t* out, int n) {
  if (kind == Atom::Kind::kMin || kind == Atom::Kind::kMax) {
    OrderLanes<int64_t>(kind == Atom::Kind::kMin ? Op::kMin : Op::kMax, a, b, out, out, n);
    return;
  }
  const bool quotient = kind == Atom::Kind::kDiv;
  ZipLanes(a, b, out, n, [quotient](int64_t x, int64_t y) -> int64_t {
    if (y <= 0) return 0;
    if ((y & (y - 1)) == 0) return quotient ? x >> std::countr_zero<uint64_t>(y) : x & (y - 1);
    const int64_t remainder = x % y;
    if (quotient) return x / y - (remainder < 0 ? 1 : 0);
    return remainder < 0 ? remainder + y : remainder;
  });
}

bool LoadLanes(const Array& array, const int64_t* offsets, const int64_t* active, Lanes out,
               int n) {
  int64_t out_of_bounds = 0;
  const auto size = static_cast<uint64_t>(array.size());
  WithStorage(array.type(), [&]<typename T>(T) {
    const T* data = array.elements<T>().data();
    for (int i = 0; i < n; ++i) {
      if (static_cast<uint64_t>(offsets[i]) >= size) {
        out_of_bounds |= active[i];
      } else if constexpr (std::is_same_v<T, uint64_t>) {
        out.integers[i] = static_cast<int64_t>(data[offsets[i]]);
      } else if constexpr (std::is_integral_v<T>) {
        out.integers[i] = int64_t{data[offsets[i]]};
      } else {
        out.reals[i] = static_cast<double>(data[offsets[i]]);
      }
    }
  });
  if (out.type == Type::kBool) CastLanes(out, out, n);
  return out_of_bounds == 0;
}

void StoreLanes(Lanes a, const Array& array, int64_t offset, int n) {
  WithStorage(array.type(), [&]<typename T>(T) {
    T* data = array.elements<T>().data() + offset;
    if constexpr (std::is_integral_v<T>) {
      MapLanes(a.integers, data, n, std::identity());
    } else {
      MapLanes(a.reals, data, n, std::identity());
    }
  });
}

}  // namespace whet::reference
