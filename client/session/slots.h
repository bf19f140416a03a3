// The memory of a session's runs. A run takes a slot that is free, or adds one, so there are as
// many as runs have ever overlapped. Nothing here takes a lock, so a fork may come at any moment.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "client/session/engine.h"

namespace whet::session {

// One thread at a time has it.
class alignas(64) Slot {
 public:
  Slot() = default;
  Slot(const Slot&) = delete;
  Slot& operator=(const Slot&) = delete;
  ~Slot() { Clear(); }

  // Picks the first of the engine's libraries that takes the inputs, and sets the outputs' shapes.
  // If none does, returns what the first said.
  whet_status Prepare(const Engine& engine, std::span<const whet_tensor> inputs);

  // REQUIRES for all of these: Prepare has succeeded. They are as in Call.
  std::span<const whet_tensor> inputs() const { return inputs_; }
  std::span<whet_tensor> outputs() { return outputs_; }
  bool uses_first_library() const { return chosen_ == 0; }
  void Run();
  void Fetch(size_t output, void* data);

 private:
  friend class Slots;

  // Lets go of the libraries.
  void Clear();
  void HoldBackOutputs(const Engine& engine);

  std::atomic<bool> taken_ = true;
  Slot* next_ = nullptr;
  std::shared_ptr<const Lineup> lineup_;
  std::vector<whet_context*> contexts_;  // One for each library, or null until it is needed.
  size_t chosen_ = 0;
  std::vector<whet_tensor> inputs_;
  std::vector<whet_tensor> outputs_;
  // For outputs that the caller will fetch, but whose size the chosen library knows in advance.
  std::vector<std::vector<std::byte>> held_back_;
};

class Slots {
 public:
  Slots() = default;
  Slots(const Slots&) = delete;
  Slots& operator=(const Slots&) = delete;
  ~Slots();

  Slot& Take();
  static void GiveBack(Slot& slot, const Engine& engine);
  // Has the free slots let go of their libraries.
  void Clear();

 private:
  std::atomic<Slot*> first_ = nullptr;
};

}  // namespace whet::session
