#include <algorithm>
#include <bit>
#include <cmath>

#include "tests/gpu/stand_in/device.h"
#include "tests/gpu/stand_in/ptx.h"

namespace stand_in {
namespace {

using Sources = std::array<uint64_t, 4>;

double FromHalf(uint64_t bits) {
  const int exponent = static_cast<int>(bits >> 10 & 31);
  const auto fraction = static_cast<double>(bits & 1023);
  double size = std::ldexp(fraction + (exponent > 0 ? 1024 : 0), std::max(exponent, 1) - 25);
  if (exponent == 31) size = fraction == 0 ? INFINITY : NAN;
  return (bits & 0x8000) != 0 ? -size : size;
}

uint64_t ToHalf(double value) {
  if (std::isnan(value)) return 0x7fff;
  const double size = std::min(std::abs(value), 65536.0);
  const int exponent = size == 0 ? -14 : std::max(std::ilogb(size), -14);
  const auto steps = static_cast<uint64_t>(std::nearbyint(std::ldexp(size, 10 - exponent)));
  return (std::signbit(value) ? 0x8000 : 0) |
         ((static_cast<uint64_t>(exponent + 14) << 10) + steps);
}

double ToReal(uint64_t bits, ValueType type) {
  if (type.bits == 16) return FromHalf(bits);
  return type.bits == 32 ? std::bit_cast<float>(static_cast<uint32_t>(bits))
                         : std::bit_cast<double>(bits);
}

uint64_t FromReal(double value, ValueType type) {
  if (type.bits == 16) return ToHalf(value);
  return type.bits == 32 ? std::bit_cast<uint32_t>(static_cast<float>(value))
                         : std::bit_cast<uint64_t>(value);
}

template <typename T>
int OutcomeOf(T a, T b) {
  return a < b ? kLess : a > b ? kGreater : a == b ? kEqual : kUnordered;
}

// A double has enough digits that rounding twice does no harm, except in a multiply-add.
uint64_t ComputeReal(const Instruction& instruction, const Sources& sources) {
  const ValueType type = instruction.type;
  const double a = ToReal(sources[0], type);
  const double b = ToReal(sources[1], type);
  const bool spoiled = std::isunordered(a, b) && instruction.variant == "NaN";
  switch (instruction.opcode) {
    case Opcode::kAdd:
      return FromReal(a + b, type);
    case Opcode::kSub:
      return FromReal(a - b, type);
    case Opcode::kMul:
      return FromReal(a * b, type);
    case Opcode::kDiv:
      return FromReal(a / b, type);
    case Opcode::kFma: {
      const double c = ToReal(sources[2], type);
      return FromReal(type.bits == 32 ? std::fmaf(a, b, c) : std::fma(a, b, c), type);
    }
    case Opcode::kNeg:
      return FromReal(-a, type);
    case Opcode::kAbs:
      return FromReal(std::abs(a), type);
    case Opcode::kMin:
      return FromReal(spoiled ? NAN : std::fmin(a, b), type);
    case Opcode::kMax:
      return FromReal(spoiled ? NAN : std::fmax(a, b), type);
    case Opcode::kSqrt:
      return FromReal(std::sqrt(a), type);
    case Opcode::kReciprocal:
      return FromReal(1 / a, type);
    case Opcode::kExp2:
      return FromReal(std::exp2(a), type);
    case Opcode::kLog2:
      return FromReal(std::log2(a), type);
    case Opcode::kCopySign:
      return FromReal(std::copysign(b, a), type);
    case Opcode::kCompare:
      return (OutcomeOf(a, b) & instruction.outcomes) != 0 ? 1 : 0;
    default:
      throw Fault("an instruction for integers was given floats");
  }
}

uint64_t MultiplyIntegers(const Instruction& instruction, uint64_t a, uint64_t b) {
  if (instruction.variant != "hi") return a * b;
  const auto wide = [&](uint64_t value) -> unsigned __int128 {
    return instruction.type.kind == 's' ? static_cast<__int128>(static_cast<int64_t>(value))
                                        : value;
  };
  return static_cast<uint64_t>(wide(a) * wide(b) >> instruction.type.bits);
}

// What dividing by zero gives is not specified.
uint64_t DivideIntegers(uint64_t a, uint64_t b, bool is_signed) {
  if (b == 0) return ~uint64_t{0};
  if (!is_signed) return a / b;
  return b == ~uint64_t{0} ? -a : static_cast<int64_t>(a) / static_cast<int64_t>(b);
}

uint64_t PermuteBytes(const Sources& sources) {
  const uint64_t bytes = Truncate(sources[0], 32) | sources[1] << 32;
  uint64_t result = 0;
  for (int i = 0; i < 4; ++i) {
    const uint64_t choice = sources[2] >> 4 * i;
    const uint64_t byte = bytes >> 8 * (choice & 7) & 255;
    result |= ((choice & 8) != 0 ? byte / 128 * 255 : byte) << 8 * i;
  }
  return result;
}

uint64_t ComputeInteger(const Instruction& instruction, const Sources& sources) {
  const ValueType type = instruction.type;
  const bool is_signed = type.kind == 's';
  const uint64_t a = Extend(sources[0], type);
  const uint64_t b = Extend(sources[1], type);
  const int outcome = is_signed ? OutcomeOf<int64_t>(a, b) : OutcomeOf(a, b);
  const uint64_t shift = Truncate(sources[1], 32);
  switch (instruction.opcode) {
    case Opcode::kAdd:
      return a + b;
    case Opcode::kSub:
      return a - b;
    case Opcode::kMul:
      return MultiplyIntegers(instruction, a, b);
    case Opcode::kMad:
      return MultiplyIntegers(instruction, a, b) + sources[2];
    case Opcode::kDiv:
      return DivideIntegers(a, b, is_signed);
    case Opcode::kRem:
      return a - b * DivideIntegers(a, b, is_signed);
    case Opcode::kNeg:
      return -a;
    case Opcode::kAbs:
      return static_cast<int64_t>(a) < 0 ? -a : a;
    case Opcode::kMin:
      return outcome == kLess ? a : b;
    case Opcode::kMax:
      return outcome == kLess ? b : a;
    case Opcode::kAnd:
      return a & b;
    case Opcode::kOr:
      return a | b;
    case Opcode::kXor:
      return a ^ b;
    case Opcode::kNot:
      return ~a;
    case Opcode::kShiftLeft:
      return shift < 64 ? a << shift : 0;
    case Opcode::kShiftRight:
      if (is_signed) return static_cast<int64_t>(a) >> std::min<uint64_t>(shift, 63);
      return shift < 64 ? a >> shift : 0;
    case Opcode::kFunnelShift:
      return instruction.variant == "l" ? (a | b << 32) << sources[2] % 32 >> 32
                                        : (a | b << 32) >> sources[2] % 32;
    case Opcode::kExtract:
      return Extend(a >> shift, {type.kind, static_cast<int>(sources[2])});
    case Opcode::kInsert: {
      const uint64_t mask = Truncate(~uint64_t{0}, static_cast<int>(sources[3])) << sources[2];
      return (b & ~mask) | (a << sources[2] & mask);
    }
    case Opcode::kPermute:
      return PermuteBytes(sources);
    case Opcode::kLeadingZeros:
      return std::countl_zero(a) - (64 - type.bits);
    case Opcode::kCompare:
      return (outcome & instruction.outcomes) != 0 ? 1 : 0;
    default:
      throw Fault("an instruction for floats was given integers");
  }
}

// To an integer it saturates, and NaN gives 0.
uint64_t ConvertReal(const Instruction& instruction, double value) {
  const ValueType to = instruction.type;
  if (instruction.variant == "rzi") value = std::trunc(value);
  if (instruction.variant == "rni") value = std::nearbyint(value);
  if (instruction.variant == "rmi") value = std::floor(value);
  if (instruction.variant == "rpi") value = std::ceil(value);
  if (to.kind == 'f') return FromReal(value, to);
  if (std::isnan(value)) return 0;
  const int digits = to.bits - (to.kind == 's' ? 1 : 0);
  if (value >= std::ldexp(1, digits)) return Truncate(~uint64_t{0}, digits);
  if (to.kind != 's') return value > 0 ? static_cast<uint64_t>(value) : 0;
  return static_cast<int64_t>(std::max(value, -std::ldexp(1, digits)));
}

uint64_t Convert(const Instruction& instruction, uint64_t source) {
  const ValueType from = instruction.source_type;
  const ValueType to = instruction.type;
  if (from.kind == 'f') return ConvertReal(instruction, ToReal(source, from));
  const uint64_t value = Extend(source, from);
  if (to.kind != 'f') return Extend(value, to);
  const __int128 exact =
      from.kind == 's' ? static_cast<__int128>(static_cast<int64_t>(value)) : value;
  return FromReal(to.bits == 32 ? static_cast<float>(exact) : static_cast<double>(exact), to);
}

}  // namespace

uint64_t Compute(const Instruction& instruction, const std::array<uint64_t, 4>& sources) {
  switch (instruction.opcode) {
    case Opcode::kSelect:
      return (sources[2] & 1) != 0 ? sources[0] : sources[1];
    case Opcode::kConvert:
      return Convert(instruction, sources[0]);
    case Opcode::kAddress:
      return instruction.variant == "to" ? sources[0] - instruction.window
                                         : sources[0] + instruction.window;
    default:
      return instruction.type.kind == 'f' ? ComputeReal(instruction, sources)
                                          : ComputeInteger(instruction, sources);
  }
}

}  // namespace stand_in
