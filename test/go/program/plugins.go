//go:build plugins

package main

import (
	"os"
	"plugin"
)

func init() { scenarios["loads_a_plugin"] = func() { must(plugin.Open(os.Args[2])) } }
