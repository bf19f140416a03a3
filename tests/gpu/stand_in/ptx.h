// An interpreter for the part of PTX that LLVM makes of Whet's kernels. It refuses all else.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace stand_in {

enum class Opcode : uint8_t {
  kMov,
  kLoad,
  kStore,
  kAddress,
  kConvert,
  kAdd,
  kSub,
  kMul,
  kMad,
  kFma,
  kDiv,
  kRem,
  kNeg,
  kAbs,
  kMin,
  kMax,
  kAnd,
  kOr,
  kXor,
  kNot,
  kShiftLeft,
  kShiftRight,
  kFunnelShift,
  kExtract,
  kInsert,
  kPermute,
  kLeadingZeros,
  kSqrt,
  kReciprocal,
  kExp2,
  kLog2,
  kCopySign,
  kCompare,
  kSelect,
  kBranch,
  kReturn,
  kBarrier,
  kShuffle
};

struct ValueType {
  char kind = 'b';  // 'b', 'u', 's' or 'f'. A predicate is one bit.
  int bits = 0;
};

// Its value is the register's plus the constant. Register 0 is always zero.
struct Operand {
  int reg = 0;
  uint64_t constant = 0;
};

enum SpecialRegister {
  kThreadIndex = 1,
  kBlockThreads,
  kBlockIndex,
  kBlocks,
  kLane,
  kFirstRegister
};

// Each state space has a window among generic addresses. An instruction that names the space counts
// from the window's start.
inline constexpr uint64_t kSharedWindow = uint64_t{1} << 60;
inline constexpr uint64_t kLocalWindow = uint64_t{2} << 60;
inline constexpr uint64_t kParameterWindow = uint64_t{3} << 60;

// The outcomes of a comparison, as bits.
enum Outcome { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };

struct Instruction {
  Opcode opcode;
  ValueType type;
  ValueType source_type;  // Of a conversion.
  int guard = 0;          // A register, or 0.
  bool negated = false;
  uint64_t window = 0;
  int outcomes = 0;     // For which a comparison is true.
  std::string variant;  // Such as "wide", "rzi" or "bfly".
  int results = 1;      // How many of the operands come before the sources.
  std::vector<Operand> operands;
};

struct Entry {
  int parameter_count = 0;  // Of eight bytes each.
  unsigned most_threads = 1024;
  int registers = kFirstRegister;
  size_t shared_bytes = 0;
  size_t local_bytes = 0;
  std::vector<Instruction> code;
};

using Module = std::map<std::string, Entry>;

// These three throw a Fault.
Module ParsePtx(const std::string& text);
// For an instruction that only turns up to four values into one.
uint64_t Compute(const Instruction& instruction, const std::array<uint64_t, 4>& sources);
void RunGrid(const Entry& entry, unsigned blocks, unsigned threads,
             std::span<const uint64_t> parameters);

inline uint64_t Truncate(uint64_t value, int bits) {
  return bits >= 64 ? value : value & ((uint64_t{1} << bits) - 1);
}
// To 64 bits, by the sign if the type has one.
inline uint64_t Extend(uint64_t value, ValueType type) {
  const int spare = 64 - type.bits;
  return type.kind == 's' ? static_cast<int64_t>(value << spare) >> spare
                          : Truncate(value, type.bits);
}

}  // namespace stand_in
