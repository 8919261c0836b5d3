if(TARGET nngrad-io)
  target_link_libraries(${tool} PRIVATE nngrad-io)
  target_compile_definitions(${tool} PRIVATE HAVE_IO)
endif()
