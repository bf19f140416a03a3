#include "client/session/cache/folder.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "client/session/cache/digest.h"
#include "tests/temporary_folder.h"

namespace whet::session {
namespace {

class CacheFolder : public testing::Test {
 protected:
  const TemporaryFolder temporary_;
  const Folder folder_{temporary_.path(), /*create=*/true};
  const std::string key_ = RandomKey();
};

TEST_F(CacheFolder, ALockExcludesOthersAndLeavesNoFile) {
  {
    const std::optional<Lock> lock = Lock::Try(folder_, key_);
    EXPECT_TRUE(lock);
    EXPECT_FALSE(Lock::Try(folder_, key_));
  }
  EXPECT_TRUE(Lock::Try(folder_, key_));
  EXPECT_TRUE(std::filesystem::is_empty(folder_.path()));
}

TEST_F(CacheFolder, ALockEndsWithItsProcessThoughAForkOfThatLivesOn) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  const pid_t holder = fork();
  if (holder == 0) {
    close(ends[1]);
    const std::optional<Lock> lock = Lock::Try(folder_, key_);
    char unused = 0;
    if (fork() == 0) _exit(static_cast<int>(read(ends[0], &unused, 1)));
    raise(SIGKILL);
  }
  ASSERT_EQ(waitpid(holder, nullptr, 0), holder);
  EXPECT_FALSE(std::filesystem::is_empty(folder_.path()));
  EXPECT_TRUE(Lock::Try(folder_, key_));
  for (const int end : ends) close(end);
}

TEST_F(CacheFolder, SweepTakesOnlyTheWorkspacesThatNobodyOwns) {
  const Workspace owned(folder_);
  const std::filesystem::path abandoned = folder_.path() / (key_ + ".work");
  create_directories(abandoned / "source");
  folder_.Sweep();
  EXPECT_TRUE(exists(owned.path()));
  EXPECT_FALSE(exists(abandoned));
}

}  // namespace
}  // namespace whet::session
