// Builds user_program.c against generated headers and libraries, and runs it.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <numeric>

#include "tests/compiler/artifact/test_models.h"
#include "tests/temporary_folder.h"

namespace whet {
namespace {

using ::testing::HasSubstr;

class CProgram : public testing::Test {
 protected:
  void Build(const std::string& target_name, const std::string& extension) {
    const Target target = ValueOf(ParseTarget(target_name, 2));
    Model dense = ModelOf(R"(
      input X: f32[M, 7]
      const W: f32[35, 7]
      output Y[m, n]: f32[M, 35] = sum(k < 7, X[m, k] * W[n, k])
    )");
    dense.weights.clear();
    const Model embedding = ModelOf(kEmbedding);
    const std::span table = embedding.weights.at("table").elements<float>();
    std::iota(table.begin(), table.end(), 0);
    ASSERT_OK(BuildUntuned(dense, {.path = folder_ / ("dense" + extension)}, target));
    ASSERT_OK(BuildUntuned(embedding, {.path = folder_ / ("embedding" + extension)}, target));
    // The system's linker is the one that most users have, but it links for one architecture.
    const bool native = target.architecture == HostTarget().architecture;
    ASSERT_EQ(Shell(Cat(WHET_CLANG, " --target=", target.triple(), native ? "" : " -fuse-ld=lld",
                        " -std=c11 -Wall -Wextra -pedantic -I. '", WHET_USER_PROGRAM, "' ./dense",
                        extension, " ./embedding", extension, " -lm -o program")),
              "");
  }

  // Returns what the command printed.
  std::string Shell(const std::string& command) {
    const std::string line = Cat("cd '", folder_.path(), "' && (", command, ") >log 2>&1");
    const int status = std::system(line.c_str());  // NOLINT(cert-env33-c)
    return folder_.Read("log") + (status == 0 ? "" : "(failed)");
  }

  TemporaryFolder folder_;
};

TEST_F(CProgram, LinksTwoSharedModels) {
  ASSERT_NO_FATAL_FAILURE(Build("host", ".so"));
  EXPECT_EQ(Shell("./program"), "all right\n");
  EXPECT_EQ(Shell("readelf -d dense.so | grep -o 'lib[a-z+_]*\\.so'"),
            "libm.so\nlibpthread.so\nlibdl.so\nlibc.so\n");
  EXPECT_EQ(Shell("nm -Dj --defined-only dense.so | grep -v ^dense_"), "whet_model_name\n");
  EXPECT_EQ(Shell(Cat(WHET_CLANG, " -xc++ -Wall -fsyntax-only -include dense.h embedding.h")), "");
}

TEST_F(CProgram, LinksTwoStaticModels) {
  ASSERT_NO_FATAL_FAILURE(Build("host", ".a"));
  EXPECT_EQ(Shell("./program"), "all right\n");
}

#if defined(__x86_64__)

TEST_F(CProgram, RunsOnAArch64) {
  for (const char* extension : {".so", ".a"}) {
    ASSERT_NO_FATAL_FAILURE(Build("aarch64+dotprod", extension));
    const std::string qemu = "qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu ";
    EXPECT_EQ(Shell(qemu + "neoverse-n1 ./program"), "all right\n");
    EXPECT_THAT(Shell(qemu + "cortex-a53 ./program"), HasSubstr("this CPU lacks dotprod,"));
  }
}

TEST_F(CProgram, GetsAnErrorOnACpuWithoutAvx2) {
  ASSERT_NO_FATAL_FAILURE(Build("x86-64-v3", ".so"));
  EXPECT_EQ(Shell("qemu-x86_64 -cpu max ./program"), "all right\n");
  EXPECT_THAT(Shell("qemu-x86_64 -cpu Nehalem ./program"), HasSubstr("this CPU lacks avx2 fma"));
}

#endif

}  // namespace
}  // namespace whet
