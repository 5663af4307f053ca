// Barriers, and exchanges between the lanes of a warp.
#pragma once
#include "decoder.h"

inline void arrive(Warp& w, MBarrier& b, int count, int bytes) {
  if (b.expected == 0xFFFFF || count > b.pending) throw Fault("this mbarrier expects no such arrival");
  b.pending -= count, b.bytes += bytes, w.launch->events++;
  if (!b.pending && !b.bytes) b.phase ^= 1, b.pending = b.expected;
}

struct Synchronisation : Decoder {
  Action mbarrier() const {
    bool result = has("arrive") || has("try_wait") || has("test_wait"), expects = has("expect_tx");
    std::string how = parts[1];
    if (how.ends_with("wait") ? !has("parity")
                              : how != "init" && how != "inval" && how != "arrive" && how != "expect_tx")
      return {};
    return [=, where = address(result, true), d = at(0), a = at(result + 1)](Warp& w, u32 lanes) {
      each(lanes, [&](int l) {
        auto& b = *(MBarrier*)where(w, l, 8);
        u32 n = a ? w[a][l] : 1;
        if (how == "init")
          b = {0, n, n, 0};
        else if (how == "inval")
          memset(&b, 0xFF, 8);
        else if (how.ends_with("wait"))
          w.polled |= !(w[d][l] = b.phase != (n & 1));
        else
          arrive(w, b, !expects ? n : result, expects ? n : 0);
      });
    };
  }

  Action barrier() const {
    if (has("warp")) return [](Warp&, u32) {};
    if (has("cluster") || has("red")) return {};
    return [id = at(0), count = at(1), waits = !has("arrive")](Warp& w, u32) {
      auto& b = w.program->barriers[w[id][0] & 15];
      if (!w.others.empty()) throw Fault("only some lanes reach this barrier");
      if (w.awaited_round < 0) w.awaited_round = b.round, b.arrived += 32;
      if (b.arrived >= u32(count ? w[count][0] : w.program->threads)) b.arrived = 0, b.round++;
      if (waits && w.awaited_round == b.round)
        w.retry();
      else
        w.awaited_round = -1;
    };
  }

  Action across_lanes() const {
    std::string how = parts.size() > 2 ? parts[2] : "";
    if (op == "elect")
      return [to = o[0]](Warp& w, u32 lanes) {
        each(lanes, [&](int l) {
          w[to[0]][l] = std::countr_zero(lanes), w[to[1]][l] = l == std::countr_zero(lanes);
        });
      };
    if (op == "shfl")
      return [=, to = o[0], a = at(1), b = at(2), c = at(3)](Warp& w, u32 lanes) {
        u64 given[32];
        memcpy(given, w[a], sizeof given);
        each(lanes, [&](int l) {
          int n = w[b][l] & 31, segment = w[c][l] >> 8 & 31, last = l & segment | w[c][l] & 31 & ~segment;
          int from = how[0] == 'b'   ? l ^ n
                     : how[0] == 'u' ? l - n
                     : how[0] == 'd' ? l + n
                                     : l & segment | n & ~segment;
          bool inside = how[0] == 'u' ? from >= last : from <= last;
          w[to[0]][l] = given[inside ? from : l];
          if (to.size() > 1) w[to[1]][l] = inside;
        });
      };
    if (t.real() || (op == "redux" ? how != "min" && how != "max" && how != "add" && how != "or" &&
                                         how != "and" && how != "xor"
                                   : how == "uni"))
      return {};
    return [=, t = op == "vote" ? Type{'p', 1} : t, d = at(0), a = at(1)](Warp& w, u32 lanes) {
      i64 total = how == "min" ? INT64_MAX : how == "max" ? INT64_MIN : how == "and" ? -1 : how == "all";
      each(lanes, [&](int l) {
        i64 x = t.widen(w[a][l]);
        total = how == "min"                   ? std::min(total, x)
                : how == "max"                 ? std::max(total, x)
                : how == "add"                 ? total + x
                : how == "all" || how == "and" ? total & x
                : how == "xor"                 ? total ^ x
                                               : total | x << (how == "ballot" ? l : 0);
      });
      each(lanes, [&](int l) { w[d][l] = total; });
    };
  }
};
