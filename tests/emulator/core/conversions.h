// Comparisons, conversions and moves between registers.
#pragma once
#include "decoder.h"

struct Conversions : Decoder {
  Action compare() const {
    static const std::map<std::string, int> orders = {// 1 less, 2 equal, 4 greater, 8 unordered
                                                      {"lt", 1}, {"lo", 1}, {"eq", 2},  {"le", 3},
                                                      {"ls", 3}, {"gt", 4}, {"hi", 4},  {"ne", 5},
                                                      {"ge", 6}, {"hs", 6}, {"num", 7}, {"nan", 8}};
    std::string how = parts[1];
    if (o.size() > 3) return {};
    int accepted = how.size() == 3 && how[2] == 'u' ? 8 | orders.at(how.substr(0, 2)) : orders.at(how);
    auto holds = [=, t = t](u64 a, u64 b) {
      auto order = [](auto x, auto y) { return x < y ? 1 : x == y ? 2 : x > y ? 4 : 8; };
      int found = t.real()        ? order(t.value(a), t.value(b))
                  : t.kind == 's' ? order(t.widen(a), t.widen(b))
                                  : order(a & t.mask(), b & t.mask());
      return u64((found & accepted) != 0);
    };
    if (o[0].size() == 1) return lanewise([=](u64 a, u64 b, u64, u64) { return holds(a, b); });
    // A second result is that of a pair's upper halves, or else the first one's opposite.
    return [=, pair = t.count > 1, to = o[0], a = at(1), b = at(2)](Warp& w, u32 lanes) {
      each(lanes, [&](int l) {
        u64 first = holds(w[a][l], w[b][l]);
        w[to[1]][l] = pair ? holds(w[a][l] >> 16, w[b][l] >> 16) : !first, w[to[0]][l] = first;
      });
    };
  }

  Action classify() const {
    if (has("normal") || has("subnormal")) return {};
    return lanewise([how = parts[1], t = t](u64 a, u64, u64, u64) {
      double x = t.value(a);
      return u64(how == "finite"     ? std::isfinite(x)
                 : how == "infinite" ? std::isinf(x)
                 : how == "number"   ? x == x
                                     : x != x);
    });
  }

  Action convert() const {
    if (types.size() != 2 || has("pack")) return {};
    Type to = types[0], from = types[1];
    double (*whole)(double) = has("rni")   ? +[](double x) { return std::nearbyint(x); }
                              : has("rzi") ? +[](double x) { return std::trunc(x); }
                              : has("rmi") ? +[](double x) { return std::floor(x); }
                              : has("rpi") ? +[](double x) { return std::ceil(x); }
                              : has("sat") ? +[](double x) { return x > 0 ? std::min(x, 1.0) : 0; }
                                           : +[](double x) { return x; };
    if (has("sat") && !from.real()) return {};
    auto rounded = [=, mode = rounding(), relu = has("relu"), finite = has("satfinite")](double x) {
      u64 word = to.rounded(relu && x < 0 ? 0 : x, mode);
      return finite && std::isinf(to.value(word)) ? word - to.last_place() : word;
    };
    return lanewise([=](u64 a, u64 b, u64, u64) -> u64 {
      if (!from.real())
        return !to.real() ? to.widen(from.widen(a))
                          : rounded(from.kind == 's' ? double(from.widen(a)) : double(a & from.mask()));
      double x = whole(from.value(a));
      if (to.count == 2) return rounded(x) << 16 | rounded(from.value(b));
      if (to.real()) return rounded(x);
      long double top = to.kind == 's' ? to.mask() >> 1 : to.mask();
      return x != x ? 0 : __int128(std::clamp<long double>(x, to.kind == 's' ? -top - 1 : 0, top));
    });
  }

  Action move() const {
    if (o[0].size() == 1 && o[1].size() == 1) return lanewise([](u64 a, u64, u64, u64) { return a; });
    Type piece{'b', int(t.bits / std::max(o[0].size(), o[1].size()))};
    return [=, to = o[0], from = o[1]](Warp& w, u32 lanes) {
      each(lanes, [&](int l) {
        u64 word = from.size() == 1 ? w[from[0]][l] : 0;
        if (from.size() > 1)
          for (size_t n = 0; n < from.size(); n++) word |= (w[from[n]][l] & piece.mask()) << n * piece.bits;
        for (size_t n = 0; n < to.size(); n++) w[to[n]][l] = word >> n * piece.bits;
      });
    };
  }
};
