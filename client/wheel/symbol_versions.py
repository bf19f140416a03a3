"""Lets binaries that were built against GCC 12's libstdc++ load with GCC 11's, which RHEL 9 has.

GCC 12 gave std::condition_variable::wait a new symbol version, and that alone ties most programs to
it. Both versions are in every later libstdc++. They differ only in that the new one lets
pthread_cancel unwind through it, and Whet cancels no threads. Debian's cpp-httplib and spdlog come
already linked, so the version is changed in the file and not by the linker.
"""

import struct
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerNeedSection, GNUVerSymSection
from elftools.elf.hash import ELFHashTable
from elftools.elf.sections import SymbolTableSection

WAIT = "_ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE"
NEW, OLD = "GLIBCXX_3.4.30", "GLIBCXX_3.4.11"


def use_older(path: Path) -> None:
    """Leaves the file alone unless WAIT is all that it takes from the new version."""
    with path.open("r+b") as file:
        elf = ELFFile(file)
        needs, versions, symbols = map(
            elf.get_section_by_name, (".gnu.version_r", ".gnu.version", ".dynsym")
        )
        if not isinstance(needs, GNUVerNeedSection):
            return
        assert isinstance(versions, GNUVerSymSection) and isinstance(symbols, SymbolTableSection)
        found = find_need(needs)
        if found is None:
            return
        offset, index, name_offset = found
        takers = [n for n in range(symbols.num_symbols()) if versions.get_symbol(n)["ndx"] == index]
        if [symbols.get_symbol(n).name for n in takers] != [WAIT]:
            return
        # The names are of one length. A need starts with the hash of its name.
        file.seek(needs.stringtable["sh_offset"] + name_offset)
        file.write(OLD.encode())
        file.seek(offset)
        file.write(struct.pack("<I", ELFHashTable.elf_hash(OLD)))


def find_need(needs: GNUVerNeedSection) -> tuple[int, int, int] | None:
    """Where the need of NEW is in the file, its index, and where its name is among the strings."""
    library_offset = needs["sh_offset"]
    for library, versions in needs.iter_versions():
        offset = library_offset + library["vn_aux"]
        for version in versions:
            if version.name == NEW:
                return offset, version["vna_other"], version["vna_name"]
            offset += version["vna_next"]
        library_offset += library["vn_next"]
    return None
