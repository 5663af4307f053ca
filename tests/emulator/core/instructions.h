// Control flow, and the family to which each other instruction belongs.
#pragma once
#include "arithmetic.h"
#include "conversions.h"
#include "copies.h"
#include "memory.h"

struct Instructions : Decoder {
  static void jump(Warp& w, u32 lanes, int target) {
    if (target < w.path.pc && w.polled) w.blocked = true, w.polled = false;  // a spin: let the others run
    if (lanes == w.path.lanes)
      w.path.pc = target;
    else
      w.path.lanes &= ~lanes, w.others.push_back({target, lanes, false});
  }

  Action decode() const {
    if (op == "bra") return [target = at(0)](Warp& w, u32 lanes) { jump(w, lanes, target); };
    if (op == "brx")
      return
          [o = o](Warp& w, u32 lanes) { jump(w, lanes, o[1].at(u32(w[o[0][0]][std::countr_zero(lanes)]))); };
    if (op == "ret" || op == "exit") return [](Warp& w, u32 lanes) { w.path.lanes &= ~lanes; };
    if (op == "trap" || op == "call")
      return [](Warp&, u32) { throw Fault("a trap, an assertion or a call"); };
    if (op == "fence" || op == "membar" || op == "prefetch" || op == "nanosleep" || op == "griddepcontrol")
      return [](Warp&, u32) {};
    if (op == "createpolicy") return [](Warp&, u32) {};  // a hint to the cache
    if (op == "setmaxnreg")
      return [n = at(0)](Warp& w, u32) {
        int more = w[n][0] - w.budget;
        if (more > w.program->spare_registers) return w.retry();
        w.program->spare_registers -= more, w.budget += more, w.launch->events++;
      };
    if (op == "cvta")
      return lanewise([tag = has("shared")  ? GENERIC_SHARED
                             : has("local") ? GENERIC_LOCAL
                                            : 0](u64 a, u64, u64, u64) { return a ^ tag; });
    if (op == "selp") return lanewise([](u64 a, u64 b, u64 c, u64) { return c & 1 ? a : b; });
    if (op == "mov") return Conversions{*this}.move();
    if (op == "cvt") return Conversions{*this}.convert();
    if (op == "testp") return Conversions{*this}.classify();
    if (op == "setp") return Conversions{*this}.compare();
    if (op == "ld" || op == "st") return Memory{*this}.memory();
    if (op == "atom" || op == "red") return Memory{*this}.atomic();
    if (op == "cp" || op == "wgmma") return Copies{*this}.asynchronous();
    if (op == "mbarrier") return Synchronisation{*this}.mbarrier();
    if (op == "bar" || op == "barrier") return Synchronisation{*this}.barrier();
    if (op == "shfl" || op == "vote" || op == "redux" || op == "elect")
      return Synchronisation{*this}.across_lanes();
    if (op == "ldmatrix" || op == "stmatrix") return Products{*this}.matrix_move();
    if (op == "mma") return Products{*this}.warp_product();
    return Arithmetic{*this}.arithmetic();
  }
};
