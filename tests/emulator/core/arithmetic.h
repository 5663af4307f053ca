// Arithmetic on one lane's registers.
#pragma once
#include "decoder.h"

struct Arithmetic : Decoder {
  template <class F>
  Action integer(F f) const {
    if (t.count == 2)
      return lanewise([f, t = t](u64 a, u64 b, u64, u64) {
        auto half = [&](int s) { return (u64(f(t.widen(a >> s), t.widen(b >> s), 0)) & t.mask()) << s; };
        return half(0) | half(t.bits);
      });
    return lanewise([f, t = t](u64 a, u64 b, u64 c, u64) { return u64(f(t.widen(a), t.widen(b), c)); });
  }
  template <class F>
  Action real(F f) const {
    bool flush = has("ftz") && t.bits == 32, clamp = has("sat"), relu = has("relu");
    char mode = rounding();
    if (t.bits * t.count > 64 || (mode != 'n' && t.bits == 64)) return {};
    return lanewise([=, t = t](u64 a, u64 b, u64 c, u64) {
      u64 result = 0;
      for (int s = 0; s < t.bits * t.count; s += t.bits) {
        auto flushed = [&](double x) { return flush && std::abs(x) < 0x1p-126 ? std::copysign(0.0, x) : x; };
        double x = flushed(f(flushed(t.value(a >> s)), flushed(t.value(b >> s)), flushed(t.value(c >> s))));
        result |= t.rounded(clamp ? (x > 0 ? std::min(x, 1.0) : 0) : relu && x < 0 ? 0 : x, mode) << s;
      }
      return result;
    });
  }

#define REAL(name, expression) \
  if (op == name) return real([=](double a, double b, double c) -> double { return expression; })
#define INTEGER(name, expression) \
  if (op == name) return integer([=](i64 a, i64 b, u64 c) { return expression; })

  Action arithmetic() const {
    Type t = this->t;
    if (t.real()) {
      bool nan = has("NaN");
      REAL("add", a + b);
      REAL("sub", a - b);
      REAL("mul", a * b);
      REAL("div", a / b);
      REAL("fma", std::fma(a, b, c));
      REAL("mad", std::fma(a, b, c));
      REAL("neg", -a);
      REAL("abs", std::abs(a));
      REAL("copysign", std::copysign(b, a));
      REAL("max", nan && a + b != a + b && a != -b ? NAN : std::fmax(a, b));
      REAL("min", nan && a + b != a + b && a != -b ? NAN : std::fmin(a, b));
      REAL("rcp", 1 / a);
      REAL("sqrt", std::sqrt(a));
      REAL("rsqrt", 1 / std::sqrt(a));
      REAL("ex2", std::exp2(a));
      REAL("lg2", std::log2(a));
      REAL("sin", std::sin(a));
      REAL("cos", std::cos(a));
      REAL("tanh",
           Type('t', 32).value(Type('t', 32).rounded(std::tanh(a))));  // the worst that PTX allows: 11 bits
      return {};
    }
    if (has("cc") || has("sat") || (t.count > 1 && op != "add" && op != "min" && op != "max")) return {};
    bool sign = t.kind == 's', relu = has("relu"), has_shift = has("shiftamt");
    int high = has("hi") ? t.bits : 0;
    auto wide = [=](i64 x) { return sign ? __int128(x) : __int128(u64(x)); };
    INTEGER("add", u64(a) + b);
    INTEGER("sub", u64(a) - b);
    INTEGER("neg", -u64(a));
    INTEGER("abs", a < 0 ? -u64(a) : a);
    INTEGER("mul", u64(wide(a) * wide(b) >> high));
    INTEGER("mad", u64(wide(a) * wide(b) >> high) + c);
    INTEGER("div", b ? u64(wide(a) / wide(b)) : ~0ull);
    INTEGER("rem", b ? u64(wide(a) % wide(b)) : a);
    INTEGER("min", relu && std::min(a, b) < 0 ? 0 : std::min(wide(a), wide(b)));
    INTEGER("max", relu && std::max(a, b) < 0 ? 0 : std::max(wide(a), wide(b)));
    INTEGER("and", a & b);
    INTEGER("or", a | b);
    INTEGER("xor", a ^ b);
    INTEGER("not", ~a);
    INTEGER("popc", std::popcount(u64(a)));
    INTEGER("clz", std::countl_zero(u64(a)) - (64 - t.bits));
    INTEGER("bfind", !a          ? ~0u
                     : has_shift ? std::countl_zero(u64(a)) - (64 - t.bits)
                                 : 63 - std::countl_zero(u64(a)));
    if (op == "brev")
      return lanewise([=](u64 a, u64, u64, u64) {
        u64 result = 0;
        for (int n = 0; n < t.bits; n++) result = result << 1 | a >> n & 1;
        return result;
      });
    if (op == "shl")
      return lanewise([=](u64 a, u64 b, u64, u64) { return u32(b) >= t.bits ? 0 : a << u32(b); });
    if (op == "shr")
      return lanewise([=](u64 a, u64 b, u64, u64) { return u64(wide(t.widen(a)) >> std::min<u32>(b, 64)); });
    if (op == "shf")
      return lanewise([left = has("l"), wrap = has("wrap")](u64 a, u64 b, u64 c, u64) {
        u64 both = b << 32 | u32(a), n = wrap ? c & 31 : std::min<u32>(c, 32);
        return left ? both << n >> 32 : both >> n;
      });
    if (op == "bfe")
      return lanewise([=](u64 a, u64 b, u64 c, u64) {
        return u8(c) ? u64(Type{t.kind, std::min<int>(u8(c), 64)}.widen(wide(t.widen(a)) >>
                                                                        std::min<int>(u8(b), 64)))
                     : 0;
      });
    if (op == "bfi")
      return lanewise([](u64 a, u64 b, u64 c, u64 e) {
        u64 field = Type{'b', u8(e)}.mask() << u8(c);
        return b & ~field | a << u8(c) & field;
      });
    if (op == "lop3")
      return lanewise([](u64 a, u64 b, u64 c, u64 table) {
        u64 result = 0;
        for (int n = 0; n < 8; n++)
          result |= -(table >> n & 1) & (n & 4 ? a : ~a) & (n & 2 ? b : ~b) & (n & 1 ? c : ~c);
        return result;
      });
    if (op == "prmt" && parts.size() == 2)
      return lanewise([](u64 a, u64 b, u64 c, u64) {
        u64 both = b << 32 | u32(a), result = 0;
        for (int n = 0; n < 4; n++, c >>= 4) {
          u8 byte = both >> 8 * (c & 7);
          result |= u64(c & 8 ? u8(int8_t(byte) >> 7) : byte) << 8 * n;
        }
        return result;
      });
    return {};
  }
};
