#include "TensorCores.h"

#include <bit>
#include <cmath>
#include <cstring>

using namespace xopt;

namespace {
constexpr size_t kRows = 16, kColumns = 8, kDepth = 16;
/// TF32 fills half the depth.
using MatrixA = std::array<std::array<double, kDepth>, kRows>;
using MatrixB = std::array<std::array<double, kColumns>, kDepth>;
} // namespace

static float toFloat(uint64_t word) {
  return std::bit_cast<float>(static_cast<uint32_t>(word));
}

static double decode(Instruction instruction, uint16_t bits) {
  if (instruction == Instruction::MmaF16 ||
      instruction == Instruction::WgmmaF16)
    return static_cast<float>(std::bit_cast<_Float16>(bits));
  return toFloat(uint32_t{bits} << 16);
}

static double decodeTF32(uint64_t word) { return toFloat(word & 0xFFFFE000); }

/// The manual leaves the rounding of sums open, and GPUs are reported to
/// truncate. That is the less accurate choice, so it is the one to test with.
static uint32_t truncateSum(double sum) {
  auto rounded = static_cast<float>(sum);
  bool isBeyond = std::isfinite(rounded) && std::abs(rounded) > std::abs(sum);
  return std::bit_cast<uint32_t>(rounded) - isBeyond;
}

/// A is in four registers, from `first` on.
static MatrixA readA(const Warp &warp, Instruction instruction, size_t first) {
  MatrixA a{};
  for (size_t lane = 0; lane < kWarpThreads; ++lane) {
    for (size_t i = 0; i < 4; ++i) {
      uint64_t word = warp[lane][first + i];
      auto &row = a[lane / 4 + i % 2 * 8];
      size_t column = lane % 4 + i / 2 * 4;
      if (instruction == Instruction::MmaTF32) {
        row[column] = decodeTF32(word);
      } else {
        row[2 * column] = decode(instruction, word);
        row[2 * column + 1] = decode(instruction, word >> 16);
      }
    }
  }
  return a;
}

/// Adds `a * b` to the four registers from `from` on, into those from `to` on.
static void accumulate(const Warp &warp, const MatrixA &a, const MatrixB &b,
                       size_t from, size_t to) {
  for (size_t row = 0; row < kRows; ++row) {
    std::array<double, kColumns> sums{};
    for (size_t k = 0; k < kDepth; ++k)
      for (size_t column = 0; column < kColumns; ++column)
        sums[column] += a[row][k] * b[k][column];
    for (size_t column = 0; column < kColumns; ++column) {
      std::span<uint64_t> words = warp[row % 8 * 4 + column / 2];
      size_t i = row / 8 * 2 + column % 2;
      words[to + i] = truncateSum(toFloat(words[from + i]) + sums[column]);
    }
  }
}

void xopt::loadMatrices(const Warp &warp, const SharedMemory &shared,
                        bool transposes) {
  // Lane `8 * i + r` gives the address of row `r` of matrix `i`.
  std::array<std::array<uint16_t, 8>, kWarpThreads> rows;
  for (size_t lane = 0; lane < kWarpThreads; ++lane)
    std::memcpy(rows[lane].data(), shared.at(warp[lane][0], 16, 16), 16);
  for (size_t lane = 0; lane < kWarpThreads; ++lane) {
    for (size_t i = 0; i < 4; ++i) {
      auto get = [&](size_t row, size_t column) -> uint32_t {
        return transposes ? rows[8 * i + column][row]
                          : rows[8 * i + row][column];
      };
      warp[lane][i] =
          get(lane / 4, lane % 4 * 2) | get(lane / 4, lane % 4 * 2 + 1) << 16;
    }
  }
}

void xopt::multiplyInWarp(const Warp &warp, Instruction instruction) {
  constexpr size_t kFirstB = 4, kFirstC = 6;
  MatrixB b{};
  for (size_t lane = 0; lane < kWarpThreads; ++lane) {
    for (size_t i = 0; i < 2; ++i) {
      uint64_t word = warp[lane][kFirstB + i];
      size_t row = lane % 4 + i * 4, column = lane / 4;
      if (instruction == Instruction::MmaTF32) {
        b[row][column] = decodeTF32(word);
      } else {
        b[2 * row][column] = decode(instruction, word);
        b[2 * row + 1][column] = decode(instruction, word >> 16);
      }
    }
  }
  accumulate(warp, readA(warp, instruction, 0), b, kFirstC, 0);
}

void xopt::multiplyInWarpgroup(const Warp &warp, const SharedMemory &shared,
                               Instruction instruction) {
  // D comes first, then A, B's descriptor, scale-d and imm-trans-b.
  size_t sums = warp[0].size() - 7;
  uint64_t descriptor = warp[0][sums + 4];
  bool adds = warp[0][sums + 5], isTransposed = warp[0][sums + 6];
  auto getField = [&](int bit) { return (descriptor >> bit & 0x3FFF) << 4; };
  uint64_t start = getField(0), leading = getField(16), stride = getField(32);
  if (descriptor >> 46 != 1 << 16)
    throw Error("the emulator knows only wgmma's 128-byte swizzle");
  for (std::span<uint64_t> words : warp) {
    if (words[sums + 4] != descriptor)
      throw Error("the threads of a warp give wgmma different descriptors");
    if (!adds)
      std::fill_n(words.begin(), sums, 0);
  }

  MatrixA a = readA(warp, instruction, sums);
  for (size_t first = 0; first < sums; first += 4) {
    MatrixB b;
    for (size_t k = 0; k < kDepth; ++k) {
      for (size_t column = 0; column < kColumns; ++column) {
        // The manual's canonical layouts, MN-major and K-major.
        size_t n = 2 * first + column;
        uint64_t offset = isTransposed ? n % 64 * 2 + n / 64 * leading +
                                             k % 8 * 128 + k / 8 * stride
                                       : n % 8 * 128 + n / 8 * stride + k * 2;
        uint16_t bits = 0;
        std::memcpy(&bits,
                    shared.at(SharedMemory::swizzle(start + offset), 2, 2), 2);
        b[k][column] = decode(instruction, bits);
      }
    }
    accumulate(warp, a, b, first, first);
  }
}
