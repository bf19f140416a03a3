#include "client/session/cache/digest.h"

#include <gtest/gtest.h>

#include <set>
#include <string>

namespace whet::session {
namespace {

Hasher HasherWith(char first) {
  std::string secret;
  while (secret.size() < Hasher::kSecretBytes) secret += static_cast<char>(first += 37);
  return Hasher(secret);
}

TEST(Hasher, GivesOneDigestHoweverTheContentIsCut) {
  std::string text;
  for (int i = 0; text.size() < (9 << 20) + 5; ++i) text += std::to_string(i);
  const Bytes all = BytesOf(text);
  const Hasher hasher = HasherWith(1);
  for (const size_t cut : {0, 1, 1 << 20, (3 << 20) + 7}) {
    EXPECT_EQ(hasher.OfContent({{all.first(cut), Bytes(), all.subspan(cut)}}),
              hasher.OfFile(FileInMemory(all)));
  }
  EXPECT_EQ(hasher.OfContent({}), hasher.OfFile(FileInMemory({})));
}

TEST(Hasher, SeesOneByteInAnyBlock) {
  constexpr size_t kBytes = (9 << 20) + 1;
  std::set<std::string> digests;
  for (size_t at = 0; at < kBytes; at += 1 << 20) {
    std::string text(kBytes, 'a');
    text[at] = 'b';
    digests.insert(HasherWith(1).OfContent({{BytesOf(text)}}));
  }
  EXPECT_EQ(digests.size(), 10);
}

TEST(Hasher, DependsOnTheSecretAndOnWhereFieldsEnd) {
  EXPECT_NE(HasherWith(1).OfFields({"ab", "c"}), HasherWith(2).OfFields({"ab", "c"}));
  EXPECT_NE(HasherWith(1).OfFields({"ab", "c"}), HasherWith(1).OfFields({"a", "bc"}));
}

}  // namespace
}  // namespace whet::session
