// Operands as addresses that are linear in a stage's variables.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "compiler/backends/library_call.h"
#include "compiler/schedule/ir_queries.h"

namespace whet::patterns {

using Vars = std::vector<Var>;

Vars Concatenated(Vars first, const Vars& second);
bool Contains(std::span<const Var> vars, const Var& var);

// offset + the sum of stride * variable.
struct Linear {
  static std::optional<Linear> Of(const Index& index);

  // 0 for a variable that it does not use.
  Extent StrideOf(const Var& var) const;
  // Whether one step of `outer` spans all of `inner`, so that the two act as one variable.
  bool Continues(const Var& outer, const Var& inner) const;

  Extent offset;
  std::map<Var, Extent> strides;
};

// All of `vars`, outermost first, in an order in which they act as one in each of the addresses.
std::optional<Vars> AsOneVariable(const Vars& vars, std::span<const Linear> addresses);

struct View {
  static std::optional<View> OfRead(const Expr& read);
  static View OfResult(const Stage& stage);
  // A constant expression, computed ahead for all values of `vars` in that order. They must have
  // fixed extents, and include all that it uses.
  static std::optional<View> OfConstant(const Program& workload, const Expr& expr,
                                        const Vars& vars);

  LibraryCall::Argument argument;
  Linear address;
};

// False if there are too many.
bool SetBatch(LibraryCall& call, const Vars& batch);
// Adds the argument, and sets its offset and its strides in the batch. Returns the view to finish.
WhetView& SetView(LibraryCall& call, WhetRole role, const View& view, const Vars& batch);

}  // namespace whet::patterns
