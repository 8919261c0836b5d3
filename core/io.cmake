# libnngrad-io: formats/, text/, onnx/, models/ and fit/. It has its own copy of base/, and reaches
# the rest of the core through the public API.
pkg_check_modules(IO IMPORTED_TARGET zlib jansson libzip expat libutf8proc uchardet
  libpcre2-8)
nn_optional_part("libnngrad-io, nntrain and nnrun" IO_FOUND
  "zlib1g-dev, libjansson-dev, libzip-dev, libexpat1-dev, libutf8proc-dev, libuchardet-dev and \
libpcre2-dev")
if(NOT IO_FOUND)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS base/*.c formats/*/*.c text/*.c text/*/*.c models/*.c fit/*/*.c)
nn_add_library(nngrad-io ${sources})
target_include_directories(nngrad-io PRIVATE .)
target_link_libraries(nngrad-io PUBLIC nngrad PRIVATE PkgConfig::IO Threads::Threads m)

include(formats/pictures/pictures.cmake)
include(onnx/onnx.cmake)
