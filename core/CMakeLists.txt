file(GLOB sources CONFIGURE_DEPENDS
  base/*.c backend/*.c graph/*.c ops/*.c autograd/*.c plan/*.c runtime/*.c layers/*.c train/*.c)
add_library(nngrad SHARED ${sources})
target_include_directories(nngrad PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                                  PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(nngrad PRIVATE m ${CMAKE_DL_LIBS} Threads::Threads)
