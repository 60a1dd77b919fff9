// Each scenario prints a transcript that must be the same with and without the library.
package main

import (
	"bytes"
	"fmt"
	"io"
	"math/rand"
	"net"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
)

var scenarios = map[string]func(){}

// The bytes that must not have crossed the loopback device, if the library is at work.
var payload atomic.Int64

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func listen() net.Listener { return must(net.Listen("tcp", "127.0.0.1:0")) }

func dial(listener net.Listener) *net.TCPConn {
	return must(net.Dial("tcp", listener.Addr().String())).(*net.TCPConn)
}

func connect(listener net.Listener) (near, far *net.TCPConn) {
	return dial(listener), must(listener.Accept()).(*net.TCPConn)
}

func echo(connection io.ReadWriteCloser) {
	defer connection.Close()
	buffer := make([]byte, 64<<10)
	for {
		count, err := connection.Read(buffer)
		if err != nil {
			return
		}
		must(connection.Write(buffer[:count]))
	}
}

func randomBytes(seed int64, size int) []byte {
	data := make([]byte, size)
	rand.New(rand.NewSource(seed)).Read(data)
	return data
}

var noise = randomBytes(1, 1<<20)

func ping(connection io.ReadWriter, rounds, size int) {
	answer := make([]byte, size)
	for round := 0; round < rounds; round++ {
		question := noise[round%1000:][:size]
		must(connection.Write(question))
		must(io.ReadFull(connection, answer))
		if !bytes.Equal(question, answer) {
			panic(fmt.Sprint("wrong echo in round ", round))
		}
	}
}

// A connection to an echo, which has had every chance to offload.
func warm(listener net.Listener) *net.TCPConn {
	near, far := connect(listener)
	go echo(far)
	ping(near, 300, 10)
	return near
}

// Traffic that must stay off TCP.
func load(connection io.ReadWriter) {
	const rounds, size = 200, 20000
	ping(connection, rounds, size)
	payload.Add(2 * rounds * size)
}

func readText(path string) string { return string(must(os.ReadFile(path))) }

func statusField(path, name string) string {
	text, _ := os.ReadFile(path)
	_, rest, _ := strings.Cut(string(text), "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value)
}

func threadCount() int { return must(strconv.Atoi(statusField("/proc/self/status", "Threads"))) }

func main() {
	scenarios[os.Args[1]]()
	fmt.Println("payload", payload.Load())
}
