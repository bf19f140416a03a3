#include "client/session/slots.h"

#include <algorithm>
#include <utility>

namespace whet::session {

whet_status Slot::Prepare(const Engine& engine, std::span<const whet_tensor> inputs) {
  if (!engine.IsCurrent(lineup_.get())) {
    Clear();
    std::shared_ptr<const Lineup> lineup = engine.lineup();
    contexts_.resize(lineup->libraries.size());
    lineup_ = std::move(lineup);
  }
  inputs_.assign(inputs.begin(), inputs.end());
  const auto ask = [&](size_t place) {
    const Library& library = *lineup_->libraries[place];
    whet_context*& context = contexts_[place];
    if (context == nullptr) Check(library.context_create(library.model(), &context));
    chosen_ = place;
    outputs_.assign(engine.outputs().size(), {sizeof(whet_tensor)});
    return library.output_shapes(context, inputs.data(), inputs.size(), outputs_.data(),
                                 outputs_.size());
  };
  held_back_.clear();
  whet_status status = ask(0);
  for (size_t place = 1; status.code != WHET_OK && place < contexts_.size(); ++place) {
    if (ask(place).code == WHET_OK) status.code = WHET_OK;
  }
  if (status.code == WHET_OK) HoldBackOutputs(engine);
  return status;
}

void Slot::HoldBackOutputs(const Engine& engine) {
  const whet_descriptor& library = lineup_->libraries[chosen_]->descriptor();
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (!engine.outputs()[i].sized_by_run || library.outputs[i]->sized_by_run != 0) continue;
    held_back_.resize(outputs_.size());
    held_back_[i].resize(std::max<size_t>(outputs_[i].bytes, 1));
  }
}

void Slot::Run() {
  for (size_t i = 0; i < held_back_.size(); ++i) {
    if (!held_back_[i].empty()) outputs_[i].data = held_back_[i].data();
  }
  const whet_status status = lineup_->libraries[chosen_]->run(
      contexts_[chosen_], inputs_.data(), inputs_.size(), outputs_.data(), outputs_.size());
  for (size_t i = 0; i < held_back_.size(); ++i) {
    if (!held_back_[i].empty()) outputs_[i].data = nullptr;
  }
  Check(status);
}

void Slot::Fetch(size_t output, void* data) {
  whet_tensor tensor = outputs_.at(output);
  if (!held_back_.empty() && !held_back_[output].empty()) {
    std::copy_n(held_back_[output].data(), tensor.bytes, static_cast<std::byte*>(data));
    return;
  }
  tensor.data = data;
  Check(lineup_->libraries[chosen_]->fetch_output(contexts_[chosen_], output, &tensor));
}

void Slot::Clear() {
  for (size_t i = 0; lineup_ && i < contexts_.size(); ++i) {
    lineup_->libraries[i]->context_destroy(contexts_[i]);
  }
  contexts_.clear();
  lineup_.reset();
}

Slots::~Slots() {
  for (Slot* slot = first_; slot != nullptr;) {
    Slot* const ending = std::exchange(slot, slot->next_);
    // In the child of a fork, one that another thread had may be in any state.
    if (!ending->taken_) delete ending;
  }
}

Slot& Slots::Take() {
  for (Slot* slot = first_; slot != nullptr; slot = slot->next_) {
    if (!slot->taken_.load(std::memory_order_relaxed) && !slot->taken_.exchange(true)) return *slot;
  }
  Slot* const added = new Slot;
  added->next_ = first_;
  while (!first_.compare_exchange_weak(added->next_, added)) {
  }
  return *added;
}

void Slots::GiveBack(Slot& slot, const Engine& engine) {
  if (!engine.IsCurrent(slot.lineup_.get())) slot.Clear();
  slot.taken_.store(false, std::memory_order_release);
}

void Slots::Clear() {
  for (Slot* slot = first_; slot != nullptr; slot = slot->next_) {
    if (slot->taken_.exchange(true)) continue;
    slot->Clear();
    slot->taken_ = false;
  }
}

}  // namespace whet::session
