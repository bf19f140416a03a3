// Whole libraries from covers that no default would choose.
#include <random>

#include "compiler/artifact/library.h"
#include "compiler/backends/backends.h"
#include "compiler/graph/graph_plan.h"
#include "tests/compiler/artifact/test_models.h"
#include "tests/compiler/graph/random_network.h"
#include "tests/temporary_folder.h"

namespace whet {
namespace {

TEST(CompiledCover, EqualsTheReferenceWhateverTheLayoutsAndBackends) {
  const TemporaryFolder folder;
  const Target target = HostTarget(2);
  std::vector<std::string> backends = {"llvm"};
  for (const std::string_view backend : LibraryBackends()) {
    if (InstalledLibrary(backend).ok()) backends.emplace_back(backend);
  }
  int pitched = 0;
  for (int seed = 0; seed < 12; ++seed) {
    const Scope scope =
        ValueOf(MakeScope(seed % 2 == 0 ? backends : std::vector<std::string>(), {}, target));
    const std::string text = RandomNetwork(seed, 7, scope.block);
    SCOPED_TRACE(text);
    const Model model = ModelOf(text, {1, 3});
    const Alternatives alternatives =
        ValueOf(FindAlternatives(model.program, model.dimensions, scope));
    std::mt19937 random(seed);
    std::vector<double> costs;
    for (const Option& option : alternatives.options) {
      costs.push_back(option.step ? 4 + random() % 9 : 0);
    }
    const GraphPlan chosen = PlanCover(
        alternatives, CheapestCover(alternatives.problem, costs).value_or(Cover()), target, {});
    for (const auto& [name, part] : chosen.partition.parts) pitched += part.pitch > 0 ? 1 : 0;

    const std::string path = folder / Cat("model", seed, ".so");
    ASSERT_OK(BuildLibrary(model, chosen.partition, chosen.plan, target, {.path = path}));
    Session session = ValueOf(Session::Start(ValueOf(Library::Open(path))));
    const Sizes sizes = {{"B", 3}};
    const Array x = RandomArray(Evaluate(model.program.operands[0].tensor.shape, sizes), seed);
    ExpectAsReference(model, {{"X", x}}, sizes, ValueOf(session.Run({&x, 1})));
  }
  EXPECT_GT(pitched, 0);
}

}  // namespace
}  // namespace whet
