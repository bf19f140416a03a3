// What a model does besides computing expressions: branches, loops, opaque routines, and sizes
// that are known only during a run.
//
// All of a model's stages are in one Program, those of loop bodies and branches too, and the passes
// and the tuner see nothing else. The flow joins that program's ends: whatever an action reads is
// an output or an operand of the program, and whatever it defines is an operand or a symbol.
//
//   input  X: f32[T, 8]                    loop for t < T
//   input  Row: f32[8]                       Row is X[t]
//   input  Total: f32[8]                     Total starts as Zero, goes on as Next,
//   input  Last: f32[8]                        and ends as Last
//   output Zero[i]: f32[8] = 0
//   output Next[i]: f32[8] = Total[i] + Row[i]
//   output Y[i]:    f32[8] = Last[i] / T
//
// So no pass can fuse across an action, and tensors have their declared layouts there. A stage runs
// in the innermost block that holds all its uses, before the first of them. To keep work out of a
// loop, give its result to a View ahead of the loop, and let the body read that.
//
// Each tensor and symbol is defined once. What a block defines is not used outside it.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "compiler/ir/expr.h"
#include "compiler/ir/index.h"

namespace whet {

// Something that sizes must satisfy. A run that breaks it fails with a message such as
// "height is 100, but must be a multiple of 8 for Concat_41".
struct Condition {
  Extent slack;  // 0 or more where the condition holds.
  // The sizes that the message shows, by names that the user knows. There is at least one.
  std::vector<std::pair<std::string, Extent>> subjects;
  std::string requirement;  // As "must be a multiple of 8 for Concat_41".
};

// Sets a symbol to the one element of an i64 or bool tensor. A value outside the symbol's range
// fails the run.
struct ReadSize {
  Tensor from;
  std::string symbol;
};

// Defines `to` as the first elements of `from`, which are of the same type. Nothing is copied.
// REQUIRES: `from` has at least as many in every run that gets here.
struct View {
  Tensor from;
  Tensor to;
};

// A call of a routine that no expression can stand for, such as a sort. opaque.h lists them.
struct OpaqueCall {
  std::string routine;
  std::vector<Tensor> arguments;
  std::vector<Tensor> results;
  std::vector<Extent> sizes;  // Its extents and settings.
  Extent workspace_bytes;
  // The first result starts as a copy of the first argument, which the routine is not given. Where
  // nothing else needs the argument afterwards, they share their memory.
  bool in_place = false;
};

struct Action;
using Block = std::vector<Action>;

struct Branch {
  struct Arm {
    Block block;
    std::vector<Tensor> results;
  };

  Extent condition;  // The first arm runs if this is above 0, and otherwise the second.
  std::array<Arm, 2> arms;
  std::vector<Tensor> results;  // Copies of those of the arm that ran.
  // The symbols that the branch defines. Each is a whole extent of a result, and takes the value
  // that the arm's result has there. All other extents are equal already.
  std::vector<std::string> sizes;
};

struct Loop {
  struct Carried {
    Tensor initial;
    Tensor current;  // Defined in the body.
    Tensor next;     // A stage of the body, and so never another value's `current`.
    Tensor last;     // Defined after the loop.
  };
  // Each turn takes the next slice along the first axis of `whole`, which has one for each turn.
  struct Scanned {
    Tensor whole;
    Tensor slice;  // Defined in the body.
    bool reverse = false;
  };
  // `whole` is every turn's `piece`, end to end.
  struct Collected {
    Tensor piece;
    Tensor whole;  // Defined after the loop.
    // If the first extent of `whole` is one of the loop's sizes, it grows by this in each turn.
    Extent rows = 1;
    // Last turn first. Requires that the loop does not define the size of `whole`.
    bool reverse = false;
  };

  std::string turn;  // A symbol that counts from 0 in the body.
  // The loop ends after this many turns, or before a turn in which the carried bool at position
  // `condition` is false. It has at least one of the two.
  std::optional<Extent> most_turns;
  std::optional<int> condition;
  // Whether the number of turns comes from the values of tensors, and so counts against a run's
  // limit on turns. The shape of an input that is scanned does not.
  bool limited = false;
  std::vector<Carried> carried;
  std::vector<Scanned> scanned;
  std::vector<Collected> collected;
  Block body;
  // The symbols that the loop defines beside `turn`. Each is a whole extent of one `current`, and
  // follows `initial` and `next`; or of one `last`, and follows `current`; or the first extent of
  // one collected `whole`. All other extents of a carried value are equal already.
  std::vector<std::string> sizes;
};

struct Action {
  std::variant<Condition, ReadSize, View, OpaqueCall, Branch, Loop> what;
  std::string node;  // The user's name for what it comes from, for messages and profiles.
};

// What an action touches itself, leaving out the actions inside it.
struct Footprint {
  std::vector<Tensor> reads;
  std::vector<Tensor> defines;
  std::set<std::string> symbols_read;  // Those in the shapes of its tensors too.
  std::set<std::string> symbols_defined;
};
Footprint FootprintOf(const Action& action);

// Calls `visit` on every action at any depth, each before those inside it.
void VisitActions(const Block& block, const std::function<void(const Action&)>& visit);

// The footprints of all actions at any depth, together.
Footprint FootprintOf(const Block& block);

// Several lines for people, or for a digest if `name` numbers the tensors. Nodes' names and the
// wording of conditions appear only without `name`.
std::string ToString(const Block& block,
                     const std::function<std::string(const std::string&)>& name = {});

// A condition without values, as in "height must be a multiple of 8 for Concat_41".
std::string ToString(const Condition& condition);

}  // namespace whet
