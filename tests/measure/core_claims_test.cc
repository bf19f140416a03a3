#include "measure/core_claims.h"

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "tests/measure/faulty_child.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

using ::testing::ElementsAre;

class CoreClaimsTest : public ::testing::Test {
 protected:
  absl::StatusOr<std::unique_ptr<CoreClaims>> Own(const std::string& name, std::vector<int> cores) {
    return CoreClaims::Join({name, std::move(cores), /*own=*/true, folder, absl::Hours(1)});
  }
  std::unique_ptr<CoreClaims> Sharer(std::vector<int> cores = {0, 1, 2, 3},
                                     absl::Duration longest_silence = absl::Hours(1)) {
    return ValueOf(
        CoreClaims::Join({"sharer", std::move(cores), /*own=*/false, folder, longest_silence}));
  }

  // On two cores, whose threads are 0 and 2, and 1 and 3.
  std::unique_ptr<CoreClaims> WithSiblings(std::vector<int> cores, bool own) {
    return ValueOf(CoreClaims::Join(
        {"twin", std::move(cores), own, folder, absl::Hours(1), {{0, 0}, {1, 1}, {2, 0}, {3, 1}}}));
  }

  std::string folder = NewScratchPath();
};

TEST_F(CoreClaimsTest, AnOwnedCoreIsRefusedByNameUntilItsOwnerIsGone) {
  auto first = ValueOf(Own("host:1", {2, 3}));
  EXPECT_THAT(Own("host:2", {1, 2}), FailsWith("core 2 is taken by the worker host:1;"));
  EXPECT_OK(Own("host:2", {0, 1}));
  first.reset();
  EXPECT_OK(Own("host:2", {1, 2}));
}

TEST_F(CoreClaimsTest, FreeCoresAreDividedAgainAsWorkersComeAndGo) {
  const auto first = Sharer();
  EXPECT_THAT(first->Share(1), ElementsAre(0, 1, 2, 3));
  auto second = Sharer();
  EXPECT_THAT(first->Share(1), ElementsAre(0, 2));
  EXPECT_THAT(second->Share(1), ElementsAre(1, 3));
  const auto owner = ValueOf(Own("owner", {0, 1}));
  EXPECT_THAT(first->Share(1), ElementsAre(2));
  EXPECT_THAT(second->Share(1), ElementsAre(3));
  EXPECT_THAT(ValueOf(first->Unowned()), ElementsAre(2, 3));
  second.reset();
  EXPECT_THAT(first->Share(1), ElementsAre(2, 3));
}

TEST_F(CoreClaimsTest, WorkersInSeparateCpusetsKeepThemWhole) {
  const auto first = Sharer({0, 1});
  const auto second = Sharer({2, 3});
  EXPECT_THAT(first->Share(1), ElementsAre(0, 1));
  EXPECT_THAT(second->Share(1), ElementsAre(2, 3));
}

TEST_F(CoreClaimsTest, AWideLeaseBorrowsOwnedCoresLast) {
  const auto owner = ValueOf(Own("owner", {0, 1}));
  const auto first = Sharer();
  const auto second = Sharer();
  EXPECT_THAT(first->Share(2), ElementsAre(2, 3));
  EXPECT_THAT(first->Share(1000), ElementsAre(0, 1, 2, 3));
}

TEST_F(CoreClaimsTest, TurnsGoInOrderOfAskingSoAWideLeaseIsNotStarved) {
  const auto narrow = Sharer();
  const auto wide = Sharer();
  auto elsewhere = Sharer();
  narrow->Queue({0});
  wide->Queue({0, 1});
  elsewhere->Queue({2});
  EXPECT_TRUE(narrow->HasTurn());
  EXPECT_FALSE(wide->HasTurn());
  EXPECT_TRUE(elsewhere->HasTurn());

  narrow->Release();
  narrow->Queue({0});
  EXPECT_FALSE(narrow->HasTurn());
  EXPECT_TRUE(wide->HasTurn());
}

TEST_F(CoreClaimsTest, ACoreWithAnOwnedThreadIsNotFree) {
  const auto owner = WithSiblings({2}, /*own=*/true);
  const auto sharer = WithSiblings({0, 1}, /*own=*/false);
  EXPECT_THAT(sharer->Share(1), ElementsAre(1));
  EXPECT_THAT(ValueOf(sharer->Unowned()), ElementsAre(1));
  const auto last = WithSiblings({3}, /*own=*/true);
  EXPECT_THAT(sharer->Unowned(), FailsWith("core 2 is taken by the worker twin"));
}

TEST_F(CoreClaimsTest, OwnersOfOneCoresThreadsTakeTurns) {
  const auto first = WithSiblings({0}, /*own=*/true);
  const auto second = WithSiblings({2}, /*own=*/true);
  const auto elsewhere = WithSiblings({1}, /*own=*/true);
  first->Queue({0});
  second->Queue({2});
  elsewhere->Queue({1});
  EXPECT_FALSE(second->HasTurn());
  EXPECT_TRUE(elsewhere->HasTurn());
  first->Release();
  EXPECT_TRUE(second->HasTurn());
}

TEST_F(CoreClaimsTest, AWorkerThatEndsGivesUpItsTurn) {
  auto first = Sharer();
  const auto second = Sharer();
  first->Queue({0});
  second->Queue({0});
  first.reset();
  EXPECT_TRUE(second->HasTurn());
}

TEST_F(CoreClaimsTest, AStoppedWorkerIsPassedOver) {
  const auto stopped = Sharer();
  stopped->Queue({0, 1, 2, 3});
  const auto other = Sharer({0, 1, 2, 3}, absl::Milliseconds(20));
  other->Queue({0});
  while (!other->HasTurn()) usleep(1000);
  EXPECT_THAT(other->Share(1), ElementsAre(0, 1, 2, 3));
}

TEST_F(CoreClaimsTest, TheFileIsOpenToAllUsersWhateverTheUmask) {
  const mode_t before = umask(077);
  const auto worker = Sharer();
  umask(before);
  EXPECT_EQ(std::filesystem::directory_iterator(folder)->status().permissions(),
            static_cast<std::filesystem::perms>(0666));
}

TEST_F(CoreClaimsTest, ALinkInThePlaceOfTheFileIsNotWrittenThrough) {
  Sharer();
  const std::filesystem::path file = *std::filesystem::directory_iterator(folder);
  const std::string bystander = NewScratchFile();
  std::filesystem::remove(file);
  std::filesystem::create_symlink(bystander, file);
  const auto alone = Sharer();
  alone->Queue(alone->Share(1));
  EXPECT_TRUE(alone->HasTurn());
  EXPECT_THAT(alone->Share(1), ElementsAre(0, 1, 2, 3));
  EXPECT_EQ(std::filesystem::file_size(bystander), 0);
}

}  // namespace
}  // namespace whet
