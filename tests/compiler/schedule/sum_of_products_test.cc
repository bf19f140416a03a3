#include "compiler/schedule/sum_of_products.h"

#include "compiler/ir/text/text.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

// Tensors whose names start with W can be weights.
std::optional<SumOfProducts> ProductsOf(const std::string& body) {
  const Program program = ValueOf(ParseProgram(
      "input A: u8[4] input B: i8[4] const W: i8[4] const W2: u8[4] output Y[]: i32[] = " + body));
  return AsSumOfProducts(program.stages[0].body, [](const Expr& factor) {
    return Uncast(factor)->tensor.name.starts_with("W");
  });
}

TEST(SumOfProducts, FindsTheWeightsOnEitherSide) {
  for (const char* term : {"i32(A[k]) * i32(W[k])", "i32(W[k]) * i32(A[k])"}) {
    const SumOfProducts products = ProductsOf(Cat("sum(k < 4, ", term, ")")).value();
    EXPECT_EQ(Uncast(products.weights)->tensor.name, "W");
    EXPECT_TRUE(products.weighted);
    EXPECT_TRUE(products.on_bytes());
  }
}

TEST(SumOfProducts, KeepsTheOrderOfFactorsThatItCannotTellApart) {
  for (const char* term : {"i32(B[k]) * i32(A[k])", "i32(W[k]) * i32(W2[k])"}) {
    const SumOfProducts products = ProductsOf(Cat("sum(k < 4, ", term, ")")).value();
    EXPECT_EQ(Uncast(products.data)->type, Type::kI8);
    EXPECT_FALSE(products.weighted);
    EXPECT_FALSE(products.on_bytes());
  }
}

TEST(SumOfProducts, IsNeitherAnotherReductionNorAnotherTerm) {
  EXPECT_FALSE(ProductsOf("max(k < 4, i32(A[k]) * i32(W[k]))"));
  EXPECT_FALSE(ProductsOf("sum(k < 4, i32(A[k]) + i32(W[k]))"));
}

}  // namespace
}  // namespace whet
