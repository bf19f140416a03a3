#include "database/sqlite/local_storage.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <cstdint>

namespace whet {

bool IsOnLocalStorage(const std::string& path) {
  // The kernel's headers lack these.
  constexpr uint32_t kBcachefs = 0xca451a4e;
  constexpr uint32_t kJfs = 0x3153464a;
  constexpr uint32_t kUbifs = 0x24051905;
  constexpr uint32_t kZfs = 0x2fc12fc1;
  constexpr auto kLocal = std::to_array<uint32_t>(
      {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, F2FS_SUPER_MAGIC, NILFS_SUPER_MAGIC,
       REISERFS_SUPER_MAGIC, MSDOS_SUPER_MAGIC, EXFAT_SUPER_MAGIC, TMPFS_MAGIC, RAMFS_MAGIC,
       OVERLAYFS_SUPER_MAGIC, ECRYPTFS_SUPER_MAGIC, kBcachefs, kJfs, kUbifs, kZfs});
  struct statfs system{};
  return statfs(path.c_str(), &system) == 0 &&
         std::ranges::count(kLocal, static_cast<uint32_t>(system.f_type)) > 0;
}

}  // namespace whet
