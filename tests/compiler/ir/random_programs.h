// Seeded random indices and programs, and the plainest possible way to evaluate them.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "compiler/ir/array.h"
#include "compiler/ir/program.h"
#include "tests/seeds.h"

namespace whet {

// A value for each variable and symbol.
struct Point {
  std::map<int64_t, int64_t> vars;  // By id.
  Sizes sizes;
};

int64_t ValueAt(const Index& index, const Point& point);

// Calls `visit` with each value of `vars` added to `point`, in row-major order.
void ForEachPoint(std::span<const Var> vars, Point point,
                  const std::function<void(const Point&)>& visit);

// An index, and what it should be: the same arithmetic on plain numbers, never simplified.
struct Formula {
  Index index;
  std::function<int64_t(const Point&)> value;
  std::string text;
};

class RandomSource {
 public:
  explicit RandomSource(uint64_t seed) : engine_(VariedSeed(seed)) {}

  // Both ends are included.
  int64_t Between(int64_t lowest, int64_t highest) {
    return lowest + static_cast<int64_t>(engine_() % (highest - lowest + 1));
  }
  template <typename T>
  T OneOf(const std::vector<T>& choices) {
    return choices[Between(0, std::ssize(choices) - 1)];
  }

  // Every divisor is positive if the symbols are.
  Formula MakeFormula(const std::vector<Var>& vars, const std::vector<std::string>& symbols,
                      int depth);

  // Has every operator and type, shared nodes, awkward names and the symbol N. It passes Verify,
  // and its lookups stay in range.
  Program MakeProgram();

  // Small whole numbers, so that float sums are exact in any order.
  Arrays MakeOperands(const Program& program, const Sizes& sizes);

 private:
  std::vector<Var> MakeVars(const Shape& extents);
  Shape MakeShape(int64_t lowest_rank);
  Expr MakeLeaf(const std::vector<Var>& vars, Type type);
  Expr MakeBinder(std::vector<Var> vars, Type type, int depth);
  Expr MakeFresh(const std::vector<Var>& vars, Type type, int depth);
  Expr MakeExpr(const std::vector<Var>& vars, Type type, int depth);

  std::mt19937_64 engine_;
  std::vector<Tensor> tensors_;
  std::vector<Expr> in_scope_;
};

// One element at a time, by recursion.
Arrays EvaluateNaively(const Program& program, Arrays tensors, const Sizes& sizes);

// Exactly, except that all NaNs are alike.
testing::AssertionResult SameArrays(const Arrays& actual, const Arrays& expected);

}  // namespace whet
