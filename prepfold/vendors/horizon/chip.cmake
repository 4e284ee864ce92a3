# Written by prepfold: Horizon's runtime. RUNTIME holds include/dnn/hb_dnn.h and lib/libdnn.so, as /usr does on an RDK board.
find_path(DNN_INCLUDE dnn/hb_dnn.h HINTS ${RUNTIME} PATH_SUFFIXES include)
find_library(DNN_LIBRARY dnn HINTS ${RUNTIME} PATH_SUFFIXES lib)
if(NOT DNN_INCLUDE OR NOT DNN_LIBRARY)
  message(FATAL_ERROR "dnn/hb_dnn.h or libdnn is missing. Give -DRUNTIME the folder with their include and lib")
endif()
target_include_directories(${PROJECT_NAME} SYSTEM PRIVATE ${DNN_INCLUDE})
# The libraries that libdnn needs in turn are on the board.
target_link_libraries(${PROJECT_NAME} PUBLIC ${DNN_LIBRARY} -Wl,--allow-shlib-undefined)
