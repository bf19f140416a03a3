// Whole libraries from covers that no default would choose.
#include <random>

#include "compiler/artifact/library.h"
#include "compiler/backends/backends.h"
#include "compiler/graph/planning/graph_plan.h"
#include "compiler/schedule/implementations/implementation.h"
#include "measure/judge/hard_data.h"
#include "measure/judge/test_data.h"
#include "tests/compiler/artifact/build_library.h"
#include "tests/compiler/artifact/test_models.h"
#include "tests/compiler/graph/random_network.h"
#include "tests/seeds.h"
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
  const double growth =
      std::ranges::max(Implementations(), {}, &Implementation::error_growth).error_growth;
  int strided = 0;
  for (int seed = 0; seed < 12 || (strided == 0 && seed < 100); ++seed) {
    const Scope scope =
        ValueOf(MakeScope(seed % 2 == 0 ? backends : std::vector<std::string>(), {}, target));
    const std::string text = RandomNetwork(seed, 7, scope.block);
    SCOPED_TRACE(text);
    Model model = ModelOf(text, {1, 3});
    const Sizes sizes = {{"B", 3}};
    const Reference ordinary = ValueOf(MakeTestData(Specialize(model.program, sizes), seed));
    for (auto& [name, weights] : model.weights) weights = ordinary.operands().at(name);
    const Alternatives alternatives =
        ValueOf(FindAlternatives(model.program, model.dimensions, scope));
    std::mt19937 random(VariedSeed(seed));
    std::vector<double> costs;
    for (const Option& option : alternatives.options) {
      costs.push_back(option.step ? 4 + random() % 9 : 0);
    }
    const GraphPlan chosen = PlanCover(
        alternatives, CheapestCover(alternatives.problem, costs).value_or(Cover()), target, {});
    for (const auto& [name, part] : chosen.partition.parts) strided += part.row_stride > 0 ? 1 : 0;

    const std::string path = folder / Cat("model", seed, ".so");
    ASSERT_OK(BuildLibrary(model, chosen.partition, chosen.plan, target, {.path = path}));
    Session session = ValueOf(Session::Start(ValueOf(Library::Open(path))));
    // The judge's bounds are for the worst case, and grow with each layer. This one does not.
    const Array& x = ordinary.operands().at("X");
    ExpectAsReference(model, {{"X", x}}, sizes, ValueOf(session.Run({&x, 1})));
    for (HardCase& each : MakeHardCases(ordinary)) {
      const std::vector<Array> results =
          ValueOf(session.Run({&each.reference.operands().at("X"), 1}));
      Arrays outputs;
      for (const Array& result : results)
        outputs.emplace(model.program.outputs[outputs.size()], result);
      EXPECT_OK(each.reference.Check(outputs, growth)) << each.description;
    }
  }
  EXPECT_GT(strided, 0);
}

}  // namespace
}  // namespace whet
