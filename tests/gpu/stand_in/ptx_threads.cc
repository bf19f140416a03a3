// The threads of a block take turns. Each runs until it ends or must wait for others, so one that
// reads what another has yet to write, without a barrier between, gets a wrong value every time.
#include <algorithm>
#include <cstring>

#include "tests/gpu/stand_in/device.h"
#include "tests/gpu/stand_in/ptx.h"

namespace stand_in {
namespace {

constexpr unsigned kWarpThreads = 32;
constexpr uint64_t kUnsetBits = ~uint64_t{0};

// A register holds its value in its low bits, and anything above them.
struct Thread {
  uint64_t Read(const Operand& operand) const { return registers[operand.reg] + operand.constant; }

  std::vector<uint64_t> registers;
  std::vector<std::byte> local;
  size_t next = 0;
  const Instruction* waits_at = nullptr;  // A barrier, a shuffle, or the return that ended it.
};

class Block {
 public:
  Block(const Entry& entry, unsigned threads, std::span<const uint64_t> parameters)
      : entry_(entry),
        threads_(threads),
        parameters_(std::as_bytes(parameters).begin(), std::as_bytes(parameters).end()) {
    for (Thread& thread : threads_) {
      thread.registers.assign(entry.registers, kUnsetBits);
      thread.local.resize(entry.local_bytes);
    }
  }

  void Run(unsigned index, unsigned blocks) {
    shared_.assign(entry_.shared_bytes, std::byte{0xff});
    for (unsigned i = 0; i < threads_.size(); ++i) {
      const std::array<uint64_t, kFirstRegister> special = {0,     i,      threads_.size(),
                                                            index, blocks, i % kWarpThreads};
      std::ranges::copy(special, threads_[i].registers.begin());
      threads_[i].next = 0;
      threads_[i].waits_at = nullptr;
    }
    do {
      for (Thread& thread : threads_) {
        while (thread.waits_at == nullptr) Step(thread);
      }
    } while (Shuffle() || PassBarrier());
  }

 private:
  std::byte* Locate(Thread& thread, uint64_t address, size_t bytes) {
    if (address % bytes != 0) throw Fault("misaligned address");
    const uint64_t offset = address % kSharedWindow;
    const uint64_t window = address - offset;
    if (window == 0) return Resolve(address, bytes);
    std::vector<std::byte>& space = window == kSharedWindow  ? shared_
                                    : window == kLocalWindow ? thread.local
                                                             : parameters_;
    if (window > kParameterWindow || offset + bytes > space.size())
      throw Fault("an address has left its state space");
    return space.data() + offset;
  }

  void Access(Thread& thread, const Instruction& instruction) {
    const bool loads = instruction.opcode == Opcode::kLoad;
    const std::span operands = instruction.operands;
    const std::span values = operands.subspan(loads ? 0 : 1, operands.size() - 1);
    const size_t bytes = instruction.type.bits / 8;
    const uint64_t address =
        instruction.window + thread.Read(loads ? operands.back() : operands[0]);
    std::byte* place = Locate(thread, address, bytes * values.size());
    for (const Operand& operand : values) {
      uint64_t value = thread.Read(operand);
      if (loads) {
        std::memcpy(&value, place, bytes);
        thread.registers[operand.reg] = Extend(value, instruction.type);
      } else {
        std::memcpy(place, &value, bytes);
      }
      place += bytes;
    }
  }

  // Either side may be in parts.
  static void Move(Thread& thread, const Instruction& instruction) {
    const int results = instruction.results;
    const int sources = static_cast<int>(instruction.operands.size()) - results;
    const int bits = instruction.type.bits;
    uint64_t whole = 0;
    for (int i = 0; i < sources; ++i) {
      whole |= Truncate(thread.Read(instruction.operands[results + i]), bits / sources)
               << i * bits / sources;
    }
    for (int i = 0; i < results; ++i)
      thread.registers[instruction.operands[i].reg] = whole >> i * bits / results;
  }

  void Step(Thread& thread) {
    if (thread.next >= entry_.code.size()) throw Fault("a thread ran past the end of its kernel");
    const Instruction& instruction = entry_.code[thread.next++];
    if (instruction.guard != 0 &&
        ((thread.registers[instruction.guard] & 1) != 0) == instruction.negated)
      return;
    const std::vector<Operand>& operands = instruction.operands;
    switch (instruction.opcode) {
      case Opcode::kReturn:
      case Opcode::kBarrier:
      case Opcode::kShuffle:
        thread.waits_at = &instruction;
        return;
      case Opcode::kBranch:
        thread.next = operands[0].constant;
        return;
      case Opcode::kLoad:
      case Opcode::kStore:
        return Access(thread, instruction);
      case Opcode::kMov:
        return Move(thread, instruction);
      default:
        std::array<uint64_t, 4> sources = {};
        for (size_t i = 1; i < operands.size(); ++i) sources.at(i - 1) = thread.Read(operands[i]);
        thread.registers[operands[0].reg] = Compute(instruction, sources);
    }
  }

  // Lets each warp go on whose threads have all come to one shuffle. Says whether there was any.
  bool Shuffle() {
    bool any = false;
    for (size_t first = 0; first + kWarpThreads <= threads_.size(); first += kWarpThreads) {
      const std::span warp = std::span(threads_).subspan(first, kWarpThreads);
      const Instruction* at = warp[0].waits_at;
      if (at->opcode != Opcode::kShuffle ||
          std::ranges::count(warp, at, &Thread::waits_at) != kWarpThreads)
        continue;
      if (Truncate(warp[0].Read(at->operands[3]), 32) != kWarpThreads - 1 ||
          Truncate(~warp[0].Read(at->operands[4]), 32) != 0) {
        throw Fault("the stand-in shuffles only whole warps");
      }
      std::array<uint64_t, kWarpThreads> values;
      for (unsigned lane = 0; lane < kWarpThreads; ++lane)
        values[lane] = warp[lane].Read(at->operands[1]);
      for (unsigned lane = 0; lane < kWarpThreads; ++lane) {
        const uint64_t step = warp[lane].Read(at->operands[2]) % kWarpThreads;
        const uint64_t from = at->variant == "bfly"   ? lane ^ step
                              : at->variant == "down" ? lane + step
                                                      : step;
        warp[lane].registers[at->operands[0].reg] = values[from < kWarpThreads ? from : lane];
        warp[lane].waits_at = nullptr;
      }
      any = true;
    }
    return any;
  }

  // False once all threads have ended.
  bool PassBarrier() {
    const auto ended = [](const Thread& thread) {
      return thread.waits_at->opcode == Opcode::kReturn;
    };
    if (std::ranges::all_of(threads_, ended)) return false;
    const Instruction* at = threads_[0].waits_at;
    if (at->opcode != Opcode::kBarrier ||
        std::ranges::count(threads_, at, &Thread::waits_at) != std::ssize(threads_)) {
      throw Fault("the threads of a block do not all come to one barrier or shuffle");
    }
    for (Thread& thread : threads_) thread.waits_at = nullptr;
    return true;
  }

  const Entry& entry_;
  std::vector<Thread> threads_;
  std::vector<std::byte> parameters_;
  std::vector<std::byte> shared_;
};

}  // namespace

void RunGrid(const Entry& entry, unsigned blocks, unsigned threads,
             std::span<const uint64_t> parameters) {
  Block block(entry, threads, parameters);
  for (unsigned index = blocks; index-- > 0;) block.Run(index, blocks);
}

}  // namespace stand_in
