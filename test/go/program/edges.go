package main

import (
	"fmt"
	"io"
	"math/rand"
	"os"
	"strconv"
	"time"
)

func init() { scenarios["offloads_miss_no_edge"] = missNoEdge }

func work(random *rand.Rand) {
	for start, length := time.Now(), random.Intn(1<<random.Intn(19)); int(time.Since(start)) < length; {
	}
}

// Short connections, which offload in the middle of their talk while several threads poll.
func missNoEdge() {
	seed, rounds := must(strconv.ParseInt(os.Args[2], 10, 64)), must(strconv.Atoi(os.Args[3]))
	near, far := rand.New(rand.NewSource(seed)), rand.New(rand.NewSource(seed+1))
	listener := listen()
	go func() {
		for buffer := make([]byte, 100); ; {
			connection := must(listener.Accept())
			for {
				count, err := connection.Read(buffer)
				if err != nil {
					break
				}
				work(far)
				must(connection.Write(buffer[:count]))
			}
			connection.Close()
		}
	}()
	for round := 0; round < rounds; round++ {
		connection := dial(listener)
		stalled := time.AfterFunc(10*time.Second, func() { panic(fmt.Sprint("stalled in ", round)) })
		for turn := near.Intn(4); turn >= 0; turn-- {
			work(near)
			must(connection.Write(noise[:100]))
			must(io.ReadFull(connection, make([]byte, 100)))
		}
		stalled.Stop()
		connection.Close()
	}
}
