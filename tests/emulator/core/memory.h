// Loads, stores and atomics.
#pragma once
#include "decoder.h"

struct Memory : Decoder {
  Action memory() const {
    bool store = op == "st", polls = has("relaxed") || has("acquire") || has("volatile") || has("cv");
    if (store && has("param")) return [](Warp&, u32) {};  // an assertion's message: the call itself faults
    return [=, t = t, where = address(!store, has("shared")), values = o[store]](Warp& w, u32 lanes) {
      size_t size = t.bits / 8;
      each(lanes, [&](int l) {
        u8* p = where(w, l, size * values.size());
        for (int n : values) {
          u64 word = 0;
          if (store)
            memcpy(p, &w[n][l], size);
          else
            memcpy(&word, p, size), w[n][l] = t.widen(word);
          p += size;
        }
      });
      w.polled |= polls && !store, w.launch->events += !where.shared && (store || !polls);
    };
  }

  static u64 sum(Type t, u64 a, u64 b) {
    u64 result = 0;
    for (int s = 0; s < t.bits * t.count; s += t.bits)
      result |= t.rounded(t.value(a >> s) + t.value(b >> s)) << s;
    return result;
  }

  Action atomic() const {
    int first = op == "atom";
    std::string how;
    for (auto name : {"add", "min", "max", "and", "or", "xor", "exch", "cas"})
      if (has(name)) how = name;
    if (how.empty() || (t.real() && how != "add")) return {};
    return [=, t = t, where = address(first, has("shared")), o = o](Warp& w, u32 lanes) {
      size_t size = t.bits * t.count / 8, count = o[first + 1].size();
      each(lanes, [&](int l) {
        u8* p = where(w, l, size * count);
        for (size_t n = 0; n < count; n++, p += size) {
          u64 old = 0, b = w[o[first + 1][n]][l] & Type{'b', t.bits * t.count}.mask();
          memcpy(&old, p, size);
          bool less = t.kind == 's' ? t.widen(old) < t.widen(b) : old < b;
          u64 now = how == "add"    ? (t.real() ? sum(t, old, b) : old + b)
                    : how == "min"  ? (less ? old : b)
                    : how == "max"  ? (less ? b : old)
                    : how == "and"  ? old & b
                    : how == "or"   ? old | b
                    : how == "xor"  ? old ^ b
                    : how == "exch" ? b
                    : old == b      ? w[o[3][0]][l]
                                    : old;
          memcpy(p, &now, size), w.launch->events += now != old;
          if (first) w[o[0][n]][l] = old;
        }
      });
      w.polled |= first;
    };
  }
};
