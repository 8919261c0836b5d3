pkg_check_modules(IO IMPORTED_TARGET zlib jansson libzip expat libutf8proc uchardet)
nn_optional_part("libnngrad-io, nntrain and nnrun" IO_FOUND
  "zlib1g-dev, libjansson-dev, libzip-dev, libexpat1-dev, libutf8proc-dev and libuchardet-dev")
if(NOT IO_FOUND)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS support/*.c arrays/*.c weights/*.c table/*.c data/*.c model/*.c)
nn_add_library(nngrad-io ${sources})
target_include_directories(nngrad-io PRIVATE .)
target_link_libraries(nngrad-io PUBLIC nngrad PRIVATE PkgConfig::IO Threads::Threads m)

include(arrays/pictures.cmake)
include(onnx/onnx.cmake)
