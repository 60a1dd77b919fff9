add_library(sdp_config STATIC config.cpp file.cpp parser.cpp rule.cpp settings.cpp words.cpp)
