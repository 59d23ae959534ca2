// Doubles some numbers on an acceld daemon's CPU, with only the code that protoc generates.
package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	pb "acceld/v1"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

const source = `
ACCELD_KERNEL void scale(const acceld_group* group, float* x, uint32_t n) {
  for (size_t i = acceld_begin(group, 0); i < acceld_end(group, 0, n); ++i) x[i] *= 2;
}`

const chunkBytes = 1 << 20

func write(ctx context.Context, client pb.AcceldClient, target *pb.BufferRange, data []byte) error {
	stream, err := client.WriteBuffer(ctx)
	if err != nil {
		return err
	}
	// If a Send fails, CloseAndRecv tells why.
	err = stream.Send(&pb.WriteBufferRequest{Range: target})
	for rest := bytes.NewBuffer(data); err == nil && rest.Len() > 0; {
		err = stream.Send(&pb.WriteBufferRequest{Data: rest.Next(chunkBytes)})
	}
	_, err = stream.CloseAndRecv()
	return err
}

// The read begins once the work that uses the buffer has ended, and fails if that did.
func read(ctx context.Context, client pb.AcceldClient, source *pb.BufferRange, into io.Writer) error {
	stream, err := client.ReadBuffer(ctx, &pb.ReadBufferRequest{Range: source})
	for err == nil {
		var chunk *pb.ReadBufferResponse
		if chunk, err = stream.Recv(); err == nil {
			_, err = into.Write(chunk.Data)
		}
	}
	if err == io.EOF {
		return nil
	}
	return err
}

func double(ctx context.Context, client pb.AcceldClient, values []float32) error {
	session, err := client.CreateSession(ctx, &pb.CreateSessionRequest{Name: "go example"})
	if err != nil {
		return err
	}
	ctx = metadata.AppendToOutgoingContext(ctx, "acceld-session", session.Token)
	defer client.CloseSession(ctx, &pb.CloseSessionRequest{})

	device, err := client.OpenDevice(ctx, &pb.OpenDeviceRequest{Selector: &pb.DeviceSelector{Name: "cpu"}})
	if err != nil {
		return err
	}
	program, err := client.LoadProgram(ctx, &pb.LoadProgramRequest{
		Device: device.Id,
		Source: &pb.ProgramSource{Format: pb.KernelFormat_KERNEL_FORMAT_C, Code: []byte(source)},
	})
	if err != nil {
		return err
	}
	count := uint32(len(values))
	buffer, err := client.AllocateBuffer(ctx, &pb.AllocateBufferRequest{Device: device.Id, Size: 4 * uint64(count)})
	if err != nil {
		return err
	}
	x := &pb.BufferRange{Buffer: buffer.Id}
	var data bytes.Buffer
	if err := binary.Write(&data, binary.LittleEndian, values); err != nil {
		return err
	}
	if err := write(ctx, client, x, data.Next(data.Len())); err != nil {
		return err
	}

	launch := &pb.Launch{
		Program: program.Id,
		Grid:    &pb.Dim3{X: (count + 255) / 256},
		Block:   &pb.Dim3{X: 256},
		Arguments: []*pb.Argument{
			{Value: &pb.Argument_Buffer{Buffer: x}},
			{Value: &pb.Argument_U32{U32: count}},
		},
	}
	submit := &pb.SubmitRequest{Queue: device.Queue, Operation: &pb.SubmitRequest_Launch{Launch: launch}}
	if _, err := client.Submit(ctx, submit); err != nil {
		return err
	}
	if err := read(ctx, client, x, &data); err != nil {
		return err
	}
	return binary.Read(&data, binary.LittleEndian, values)
}

func main() {
	address := os.Getenv("ACCELD_ADDRESS")
	if address == "" {
		address = "127.0.0.1:7420"
	}
	connection, err := grpc.Dial(address, grpc.WithInsecure())
	if err != nil {
		log.Fatal(err)
	}
	defer connection.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	values := make([]float32, 2_000_000)
	for i := range values {
		values[i] = float32(i)
	}
	if err := double(ctx, pb.NewAcceldClient(connection), values); err != nil {
		for _, detail := range status.Convert(err).Details() {
			if typed, ok := detail.(*pb.ErrorDetail); ok {
				log.Println(typed.Reason, typed.Log)
			}
		}
		log.Fatal(err)
	}
	fmt.Println(values[:4], "...", int(values[len(values)-1]))
}
