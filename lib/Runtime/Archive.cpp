#include "xopt/Runtime/Archive.h"

#include "xopt/Runtime/Runtime.h"

#include <boost/crc.hpp>

#include <cstring>
#include <fstream>

using namespace xopt;

namespace {
constexpr std::string_view kMagic{"\x89xopt\r\n\x1a", 8};
constexpr uint32_t kVersion = 1;

uint32_t getChecksum(std::string_view bytes) {
  boost::crc_32_type checksum;
  checksum.process_bytes(bytes.data(), bytes.size());
  return checksum.checksum();
}

template <typename Integer>
void append(std::string &bytes, Integer value) {
  bytes.append(reinterpret_cast<const char *>(&value), sizeof(value));
}

std::string_view take(std::string_view &bytes, size_t count) {
  if (count > bytes.size())
    throw Error("it is damaged: it ends too soon");
  std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

template <typename Integer>
Integer take(std::string_view &bytes) {
  Integer value = 0;
  take(bytes, sizeof(value))
      .copy(reinterpret_cast<char *>(&value), sizeof(value));
  return value;
}

std::string readAfterMagic(const std::filesystem::path &path) {
  size_t size = std::filesystem::file_size(path);
  std::ifstream file(path, std::ios::binary);
  if (!file)
    throw Error(std::strerror(errno));
  std::string bytes(kMagic.size(), 0);
  if (!file.read(bytes.data(), std::ssize(bytes)) || bytes != kMagic)
    throw Error("it is not a file that xopt saved");
  bytes.resize(size - kMagic.size());
  file.read(bytes.data(), std::ssize(bytes));
  return bytes;
}
} // namespace

std::string xopt::packArchive(std::span<const std::string_view> parts) {
  std::string body, whole(kMagic);
  for (std::string_view part : parts) {
    append<uint64_t>(body, part.size());
    body += part;
  }
  append(whole, kVersion);
  append(whole, getChecksum(body));
  return whole + body;
}

std::vector<std::string>
xopt::readArchive(const std::filesystem::path &path) try {
  std::string bytes = readAfterMagic(path);
  std::string_view rest = bytes;
  if (auto version = take<uint32_t>(rest); version != kVersion)
    throw Error("it has format version " + std::to_string(version) +
                ", and this xopt reads version " + std::to_string(kVersion));
  if (auto checksum = take<uint32_t>(rest); checksum != getChecksum(rest))
    throw Error("it is damaged: its checksum is wrong");
  std::vector<std::string> parts;
  do
    parts.emplace_back(take(rest, take<uint64_t>(rest)));
  while (!rest.empty());
  return parts;
} catch (const std::runtime_error &error) {
  throw Error("cannot load " + path.string() + ": " + error.what());
}
