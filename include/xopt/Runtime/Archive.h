// The container of saved files and cache entries. docs/serving.md describes it.

#ifndef XOPT_RUNTIME_ARCHIVE_H
#define XOPT_RUNTIME_ARCHIVE_H

#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace xopt {

std::string packArchive(std::span<const std::string_view> parts);

/// Throws an `Error` for a file that is missing, foreign, damaged or too new.
std::vector<std::string> readArchive(const std::filesystem::path &path);

} // namespace xopt

#endif // XOPT_RUNTIME_ARCHIVE_H
