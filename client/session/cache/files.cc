#include "client/session/cache/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <system_error>

namespace whet::session {

Descriptor::Descriptor(int number) : number_(number) {
  if (number < 0 || number >= kLowest) return;
  number_ = fcntl(number, F_DUPFD_CLOEXEC, kLowest);
  close(number);
}

Descriptor::~Descriptor() {
  const int error = errno;
  if (number_ >= 0) close(number_);
  errno = error;
}

std::string ErrorText(int number) { return std::generic_category().message(number); }

std::string Environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string RandomBytes(size_t count) {
  std::string bytes(count, '\0');
  if (getentropy(bytes.data(), count) == 0) return bytes;
  throw Error(Error::Kind::kFailed, "cannot get random bytes: " + ErrorText());
}

std::string Hexadecimal(std::string_view bytes) {
  std::string text;
  for (const unsigned char byte : bytes) text += {kHexDigits[byte / 16], kHexDigits[byte % 16]};
  return text;
}

int64_t SizeOf(const Descriptor& file) {
  struct stat info{};
  fstat(file.get(), &info);
  return info.st_size;
}

bool ReadAt(const Descriptor& file, int64_t offset, std::span<std::byte> into) {
  while (!into.empty()) {
    const ssize_t count = pread(file.get(), into.data(), into.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    into = into.subspan(count);
    offset += count;
  }
  return true;
}

std::optional<std::string> ReadAll(const Descriptor& file) {
  if (!file) return std::nullopt;
  std::string content(SizeOf(file), '\0');
  if (!ReadAt(file, 0, std::as_writable_bytes(std::span(content)))) return std::nullopt;
  return content;
}

bool WriteAll(const Descriptor& file, Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(file.get(), bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return false;
    bytes = bytes.subspan(count);
  }
  return true;
}

Descriptor FileInMemory(Bytes content) {
  Descriptor file(memfd_create("whet", MFD_CLOEXEC));
  if (file && WriteAll(file, content) && lseek(file.get(), 0, SEEK_SET) == 0) return file;
  throw Error(Error::Kind::kFailed, "cannot make a file in memory: " + ErrorText());
}

std::shared_ptr<const std::byte> Map(const Descriptor& file, int64_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (start == MAP_FAILED) return nullptr;
  return {static_cast<std::byte*>(start), [bytes](std::byte* data) { munmap(data, bytes); }};
}

}  // namespace whet::session
