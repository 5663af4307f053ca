// Asynchronous copies, and the groups in which they and warpgroup products complete.
#pragma once
#include "products.h"
#include "synchronisation.h"

struct Copies : Decoder {
  Action bulk_copy() const {
    if (!has("tensor") || has("multicast") || has("reduce") || has("im2col")) return {};
    bool load = has("mbarrier");
    return [=, box = address(!load, true), source = o[load], barrier = load ? address(2, true) : Address{}](
               Warp& w, u32 lanes) {
      each(lanes, [&](int l) {
        TensorMap map = *(TensorMap*)w.launch->global(w[source[0]][l], sizeof(TensorMap));
        std::array<int, 5> corner{};
        for (size_t n = 1; n < source.size(); n++) corner[n - 1] = w[source[n]][l];
        u64 start = box(w, l, 128) - w.program->memory.data();
        auto signal = load ? (MBarrier*)barrier(w, l, 8) : nullptr;
        if (map.swizzle > 16 && map.box[0] * map.size > map.swizzle)
          throw Fault("the box is wider than its swizzle");
        if (i64(corner[0]) * map.size % 16) throw Fault("a box must start on 16 bytes");
        (load ? w.program->copies : w.stores.open).push_back([=, &w] {
          int count = map.box[0] * map.box[1] * map.box[2] * map.box[3] * map.box[4];
          for (int row = 0; row < count / map.box[0]; row++) {
            u64 at = map.base;
            bool inside = true;
            for (int axis = 1, rest = row; axis < 5; rest /= map.box[axis++]) {
              i64 n = corner[axis] + rest % map.box[axis];
              inside &= n >= 0 && n < map.shape[axis], at += n * map.strides[axis];
            }
            for (i64 n = 0, column = corner[0]; n < map.box[0]; n++, column++) {
              u8* near = w.program->shared(swizzled(start + (row * map.box[0] + n) * map.size, map.swizzle),
                                           map.size);
              u8* far = inside && column >= 0 && column < map.shape[0]
                            ? w.launch->global(at + column * map.size, map.size)
                            : nullptr;
              if (far)
                memcpy(load ? near : far, load ? far : near, map.size);
              else if (load)
                memset(near, 0, map.size);
            }
          }
          if (load) arrive(w, *signal, 0, -count * map.size);
          w.launch->events++;
        });
      });
    };
  }

  Action asynchronous() const {
    auto groups = op == "wgmma" ? &Warp::products : has("bulk") ? &Warp::stores : &Warp::copies;
    if (has("commit_group")) return [=](Warp& w, u32) { (w.*groups).commit(); };
    if (has("wait_group")) return [=, left = at(0)](Warp& w, u32) { (w.*groups).wait(w[left][0]); };
    if (has("wait_all")) return [](Warp& w, u32) { w.copies.commit(), w.copies.wait(0); };
    if (has("fence") || has("prefetch")) return [](Warp&, u32) {};
    if (op == "wgmma") return Products{*this}.warpgroup_product();
    if (has("bulk")) return bulk_copy();
    if (has("mbarrier")) return {};
    return [to = address(0, true), from = address(1, false), size = at(2), given = at(o.size() > 3 ? 3 : 2)](
               Warp& w, u32 lanes) {
      bool early = w.launch->random() % 2;
      w.launch->events++;
      each(lanes, [&](int l) {
        u32 bytes = w[size][l], read = w[given][l];
        Job copy = [=, near = to(w, l, bytes), far = read ? from(w, l, bytes) : nullptr] {
          memset(near, 0, bytes);
          if (far) memcpy(near, far, read);
        };
        if (early)
          copy();
        else
          w.copies.open.push_back(copy);
      });
    };
  }
};
