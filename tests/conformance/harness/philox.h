// Philox4x32-10, as Salmon et al. (2011) specify it.
#ifndef HARNESS_PHILOX_H
#define HARNESS_PHILOX_H

#include <stdint.h>

static inline uint32_t philox(const uint32_t counter[4], const uint32_t key[2], int word)
{
    uint32_t x[4] = {counter[0], counter[1], counter[2], counter[3]};
    for (uint32_t round = 0; round < 10; round++) {
        uint64_t even = UINT64_C(0xD2511F53) * x[0];
        uint64_t odd = UINT64_C(0xCD9E8D57) * x[2];
        x[0] = (uint32_t)(odd >> 32) ^ x[1] ^ (key[0] + round * 0x9E3779B9U);
        x[2] = (uint32_t)(even >> 32) ^ x[3] ^ (key[1] + round * 0xBB67AE85U);
        x[1] = (uint32_t)odd;
        x[3] = (uint32_t)even;
    }
    return x[word];
}

#endif
