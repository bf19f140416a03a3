#include "tuner/service/access/tokens.h"

#include <filesystem>

#include "absl/strings/escaping.h"
#include "tests/status_matchers.h"
#include "tests/temporary_folder.h"

namespace whet {
namespace {

using testing::HasSubstr;
using testing::Not;

class TokensTest : public testing::Test {
 protected:
  TemporaryFolder folder_;
  std::string path_ = folder_ / "tokens";
  std::string token_ = ValueOf(AddToken(path_, "ci", Role::kSubmit));
  std::unique_ptr<TokenFile> file_ = ValueOf(TokenFile::Open(path_));
};

TEST_F(TokensTest, TheFileHoldsNothingThatLetsOneIn) {
  const std::string text = folder_.Read("tokens");
  EXPECT_THAT(text, Not(HasSubstr(token_.substr(token_.size() - 16))));
  EXPECT_THAT(file_->Authorize(text.substr(0, text.find(' ')), Role::kRead),
              FailsWith("does not know"));
  EXPECT_OK(file_->Authorize(token_, Role::kRead));
}

TEST_F(TokensTest, ANameIsFreeAgainOnceRevokedButItsTokenIsNot) {
  EXPECT_THAT(AddToken(path_, "ci", Role::kAdmin), FailsWith("has a token named ci"));
  ASSERT_OK(RevokeToken(path_, "ci"));
  EXPECT_THAT(RevokeToken(path_, "ci"), FailsWith("no token of that name"));
  EXPECT_OK(file_->Authorize(ValueOf(AddToken(path_, "ci", Role::kAdmin)), Role::kAdmin));
  EXPECT_THAT(file_->Authorize(token_, Role::kRead), FailsWith("revoked"));
}

TEST_F(TokensTest, RevokingTakesEveryLineOfTheName) {
  folder_.Write("tokens", Cat(folder_.Read("tokens"), "  ", folder_.Read("tokens")));
  ASSERT_OK(RevokeToken(path_, "ci"));
  EXPECT_THAT(file_->Authorize(token_, Role::kRead), FailsWith("revoked"));
}

TEST_F(TokensTest, ANameCannotSmuggleALineIn) {
  for (const char* name : {"", "a b", "a\nb", "#a"}) {
    EXPECT_THAT(AddToken(path_, name, Role::kRead), FailsWith("a token's name"));
  }
}

TEST_F(TokensTest, ABadLineStopsAStartButNotARunningDaemonAndIsNotQuoted) {
  folder_.Write("tokens", Cat("# Ours\n", token_, " admin oops\n", folder_.Read("tokens")));
  const absl::Status status = TokenFile::Open(path_).status();
  EXPECT_THAT(status, FailsWith("line 2"));
  EXPECT_THAT(status.ToString(), Not(HasSubstr(token_)));
  EXPECT_OK(file_->Authorize(token_, Role::kSubmit));
  EXPECT_THAT(file_->Authorize(token_, Role::kAdmin), FailsWith("this needs admin"));
}

TEST_F(TokensTest, NobodyGetsInWhileTheFileIsGone) {
  EXPECT_OK(file_->Authorize(token_, Role::kRead));
  std::filesystem::rename(path_, folder_ / "aside");
  EXPECT_TRUE(absl::IsUnavailable(file_->Authorize(token_, Role::kRead).status()));
  std::filesystem::rename(folder_ / "aside", path_);
  EXPECT_OK(file_->Authorize(token_, Role::kRead));
}

TEST(TokenInHeaderTest, ReadsBearerAndBasic) {
  EXPECT_EQ(TokenInHeader("Bearer t"), "t");
  EXPECT_EQ(TokenInHeader("bearer  t"), "t");
  EXPECT_EQ(TokenInHeader(Cat("Basic ", absl::Base64Escape("anyone:t"))), "t");
  for (const char* header : {"", "t", "Bearer", "Basic !", "Basic dA==", "Digest t"}) {
    EXPECT_EQ(TokenInHeader(header), "") << header;
  }
}

}  // namespace
}  // namespace whet
