// The code of stb's headers. It is compiled here because a shared libstb aborts on an assertion,
// and has settings that the rest of the process could change.
#if defined(HAVE_STB) && !defined(__clang_analyzer__)

#include <stdlib.h>

#define STBI_ONLY_BMP
#define STBI_ONLY_GIF
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STBI_ASSERT(condition) ((void)0)
#define STB_IMAGE_IMPLEMENTATION
#include <stb_image.h>

#define STBIR_ASSERT(condition) ((void)0)
#define STB_IMAGE_RESIZE_IMPLEMENTATION
#include <stb_image_resize.h>

#endif
