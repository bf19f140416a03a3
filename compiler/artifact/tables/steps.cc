#include "compiler/artifact/tables/steps.h"

#include <algorithm>
#include <set>

namespace whet {
namespace {

class StepWriter {
 public:
  StepWriter(const Routine& routine, const std::string& name, FormulaTable& formulas,
             DataImage& image)
      : routine_(routine), name_(name), formulas_(formulas), image_(image) {}

  void Write(WhetRoutine& written) {
    written.tensor_count = routine_.tensor_count;
    written.segment_count = routine_.segment_count;
    written.arena_bytes = routine_.arena_bytes;
    written.scratch_bytes = routine_.scratch_bytes;
    written.device_arena_bytes = routine_.device_arena_bytes;
    written.device_segment_count = routine_.device_segment_count;
    auto* steps = image_.New<WhetStep>(routine_.calls.size());
    image_.Point(written.steps, steps);
    for (const Routine::Call& call : routine_.calls) {
      WhetStep& step = steps[written.step_count++];
      image_.PointToText(step.description, call.description);
      std::visit([&](const auto& control) { Write(control, step); }, call.control);
      if (step.kind == kWhetCallStep) WriteCall(call, step);
    }
    for (WhetSet* set : sets_) WriteDependents(*set);
  }

 private:
  WhetAddress AddressOf(int buffer) const { return routine_.buffers[buffer].address; }

  // The position of a value on which the binding of a call depends.
  int32_t Bound(const Extent& extent) { return *bound_.insert(formulas_.PositionOf(extent)).first; }

  template <typename Control>
  Control& NewControl(WhetStepKind kind, WhetStep& step) {
    auto* control = image_.New<Control>();
    step.kind = kind;
    image_.Point(step.control, static_cast<const void*>(control));
    return *control;
  }

  static void Write(std::monostate /*none*/, WhetStep& step) { step.kind = kWhetCallStep; }

  void Write(const Routine::Copy& copy, WhetStep& step) {
    NewControl<WhetCopy>(kWhetCopyStep, step) = {AddressOf(copy.to),
                                                 AddressOf(copy.from),
                                                 formulas_.PositionOf(copy.to_offset),
                                                 formulas_.PositionOf(copy.from_offset),
                                                 formulas_.PositionOf(copy.bytes),
                                                 formulas_.PositionOf(copy.room)};
  }

  void Write(const Routine::Set& set, WhetStep& step) {
    WhetSet& written = NewControl<WhetSet>(kWhetSetStep, step);
    written = {.variable = formulas_.PositionOf(Index::Symbol(set.symbol)),
               .value = formulas_.PositionOf(set.value),
               .load_bytes = set.load_bytes,
               .from = set.from ? AddressOf(*set.from) : WhetAddress(),
               .lowest = set.range.lowest,
               .highest = set.range.highest};
    image_.PointToText(written.name, set.name);
    sets_.push_back(&written);
  }

  void Write(const Routine::Jump& jump, WhetStep& step) {
    NewControl<WhetJump>(kWhetJumpStep, step) = {formulas_.PositionOf(jump.unless), jump.target,
                                                 jump.limited ? 1 : 0};
  }

  void Write(const Condition& condition, WhetStep& step) {
    WriteCondition(condition, formulas_, image_, NewControl<WhetCondition>(kWhetCheckStep, step));
  }

  void WriteDependents(WhetSet& set) {
    const auto variable = static_cast<int32_t>(set.variable);
    const std::vector<int32_t> dependents = formulas_.DependentsOf(variable);
    image_.PointToCopy(set.dependents, dependents);
    set.dependent_count = std::ssize(dependents);
    const auto is_bound = [&](int32_t position) { return bound_.contains(position); };
    set.rebinds = is_bound(variable) || std::ranges::any_of(dependents, is_bound) ? 1 : 0;
  }

  void WriteCall(const Routine::Call& call, WhetStep& step) {
    if (call.shared) step.shared = AddressOf(*call.shared);
    step.work = formulas_.PositionOf(call.work);
    image_.PointToCopy(step.timings, call.timings);
    step.timing_count = std::ssize(call.timings);
    std::vector<int32_t> sizes;
    for (const Extent& size : call.sizes) sizes.push_back(Bound(size));
    image_.PointToCopy(step.sizes, sizes);
    step.size_count = std::ssize(sizes);

    auto* choices = image_.New<WhetChoice>(call.choices.size());
    image_.Point(step.choices, choices);
    for (size_t i = 0; i < call.choices.size(); ++i) {
      WriteChoice(call, call.choices[i], choices[i]);
      WriteRooms(call.choices[i], choices[i]);
      step.argument_count = std::max(step.argument_count, choices[i].argument_count);
    }
  }

  void WriteChoice(const Routine::Call& call, const Routine::Choice& choice, WhetChoice& written) {
    const Schedule schedule = ScheduleOf(routine_, call, choice);
    image_.PointToText(written.backend, schedule.backend);
    image_.PointToText(written.implementation, schedule.implementation);
    image_.PointToSymbol(written.kernel, call.opaque.empty()
                                             ? routine_.kernels[choice.kernel].symbol
                                             : OpaqueSymbol(name_, call.opaque));
    std::vector<int64_t> box;
    for (const Range& range : choice.box) box.insert(box.end(), {range.lowest, range.highest});
    while (!box.empty() && box.size() < 2 * call.sizes.size()) {
      box.insert(box.end(), {INT64_MIN, INT64_MAX});
    }
    if (!box.empty()) image_.PointToCopy(written.box, box);
    std::vector<WhetAddress> arguments;
    for (const int buffer : choice.buffers) arguments.push_back(AddressOf(buffer));
    image_.PointToCopy(written.arguments, arguments);
    written.argument_count = std::ssize(arguments);
  }

  void WriteRooms(const Routine::Choice& choice, WhetChoice& written) {
    std::vector<WhetRoom> rooms;
    for (const auto& [buffer, bytes] : choice.rooms) {
      const int64_t base = AddressOf(buffer).base;
      if (base != kWhetArena && base != kWhetDeviceArena) rooms.push_back({base, Bound(bytes)});
    }
    if (choice.scratch_bytes) rooms.push_back({kWhetScratch, Bound(*choice.scratch_bytes)});
    image_.PointToCopy(written.rooms, rooms);
    written.room_count = std::ssize(rooms);
  }

  const Routine& routine_;
  const std::string& name_;
  FormulaTable& formulas_;
  DataImage& image_;
  std::set<int32_t> bound_;
  std::vector<WhetSet*> sets_;
};

}  // namespace

void WriteCondition(const Condition& condition, FormulaTable& formulas, DataImage& image,
                    WhetCondition& written) {
  written.slack = formulas.PositionOf(condition.slack);
  image.PointToText(written.requirement, condition.requirement);
  auto* subjects = image.New<WhetSubject>(condition.subjects.size());
  image.Point(written.subjects, subjects);
  for (const auto& [name, size] : condition.subjects) {
    WhetSubject& subject = subjects[written.subject_count++];
    image.PointToText(subject.name, name);
    subject.value = formulas.PositionOf(size);
  }
}

void WriteRoutine(const Routine& routine, const std::string& name, FormulaTable& formulas,
                  DataImage& image, WhetRoutine& written) {
  StepWriter(routine, name, formulas, image).Write(written);
}

Schedule ScheduleOf(const Routine& routine, const Routine::Call& call,
                    const Routine::Choice& choice) {
  if (call.opaque.empty() && !call.choices.empty()) return routine.kernels[choice.kernel].schedule;
  return {.backend = "runtime", .implementation = call.opaque.empty() ? "control" : "opaque"};
}

}  // namespace whet
