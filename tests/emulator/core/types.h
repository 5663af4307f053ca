// PTX's types: what a register's bits mean, and how a result is rounded to them.
#pragma once
#include "machine.h"

#ifdef __aarch64__
using Half = __fp16;
#else
using Half = _Float16;
#endif

struct Type {
  char kind;  // b, u, s, f, p for pred, h for bf16, t for tf32
  int bits, count = 1;
  bool real() const { return kind == 'f' || kind == 'h' || kind == 't'; }
  u64 mask() const { return bits == 64 ? ~0ull : (1ull << bits) - 1; }
  i64 widen(u64 x) const { return kind == 's' ? i64(x << (64 - bits)) >> (64 - bits) : x & mask(); }
  double value(u64 x) const {
    if (bits == 64) return std::bit_cast<double>(x);
    if (bits == 16 && kind == 'f') return float(std::bit_cast<Half>(u16(x)));
    return std::bit_cast<float>(u32(kind == 'h' ? x << 16 : kind == 't' ? x & ~0x1FFF : x));
  }
  u64 rounded(double x) const {
    if (bits == 64) return std::bit_cast<u64>(x);
    if (x != x) return mask() >> 1;  // the GPU's one NaN
    u32 word = std::bit_cast<u32>(float(x));
    if (kind == 'h') return (word + 0x7FFF + (word >> 16 & 1)) >> 16;
    if (kind == 't') return (word + 0x1000) & ~0x1FFF;
    return bits == 16 ? std::bit_cast<u16>(Half(float(x))) : word;
  }
  u64 last_place() const { return kind == 't' ? 0x2000 : 1; }
  // To the nearest, or towards zero, minus or plus infinity.
  u64 rounded(double x, char mode) const {
    u64 word = rounded(x);
    if (mode == 'n' || x != x || value(word) == x) return word;
    bool outward = mode == (x < 0 ? 'm' : 'p'), went_out = std::abs(value(word)) > std::abs(x);
    return outward == went_out ? word : outward ? word + last_place() : word - last_place();
  }
};
