// Hopper's own instructions need the target sm_90a, and NVIDIA's OpenCL compiler has no option for
// it. So a source has them in comments, and the PTX that comes out is changed and built again. No
// specification promises that this works, so the device's first-use checks try it.
#include "hopper/hopper.h"

#include <string.h>

// A kernel that trades registers must tell how many it starts with: all that one group can have.
static const char *const changes[][2] = {{".target sm_90", ".target sm_90a"},
                                         {".reqntid", ".minnctapersm 1\n.reqntid"},
                                         {"/*hopper ", ""},
                                         {" */ exit; /*repop*/", ""}};

bool hopper_is_needed(const char *source)
{
    return strstr(source, "/*hopper ");
}

gpu_text hopper_admit(const char *assembly)
{
    gpu_text result = {0};
    const char *rest = assembly;
    for (const char *at = assembly; *at; at++) {
        for (size_t i = 0; i < sizeof changes / sizeof *changes; i++) {
            if (*at != *changes[i][0] || strncmp(at, changes[i][0], strlen(changes[i][0])) != 0)
                continue;
            text_add(&result, "%.*s%s", (int)(at - rest), rest, changes[i][1]);
            rest = at + strlen(changes[i][0]);
        }
    }
    text_add(&result, "%s", rest);
    return result;
}
