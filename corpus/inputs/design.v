// Lanes of a filter, a checksum and a register file: enough logic to keep synthesis and routing busy for some seconds.
module lane(input clock, input [7:0] sample, input [3:0] select, output reg [7:0] result);
  reg [7:0] delay [0:7];
  reg [31:0] registers [0:7];
  reg [19:0] sum;
  reg [31:0] checksum, next;
  integer i;

  always @* begin
    next = checksum;
    for (i = 0; i < 8; i = i + 1)
      next = (next >> 1) ^ (next[0] ^ sample[i] ? 32'hedb88320 : 32'h0);
  end

  always @(posedge clock) begin
    delay[0] <= sample;
    for (i = 1; i < 8; i = i + 1)
      delay[i] <= delay[i - 1];
    sum <= delay[0] * delay[7] + delay[1] * delay[6];
    checksum <= next;
    registers[select[2:0]] <= select[3] ? registers[sample[2:0]] + sum : checksum >> sample[7:3];
    result <= registers[sample[5:3]] >> {select[1:0], 3'b0};
  end
endmodule

module top #(parameter LANES = 1) (input clock, input [7:0] sample, input [3:0] select, output [7:0] result);
  wire [8 * LANES + 7:0] chain;
  assign chain[7:0] = sample;
  assign result = chain[8 * LANES +: 8];
  genvar i;
  for (i = 0; i < LANES; i = i + 1)
    lane one(clock, chain[8 * i +: 8], select, chain[8 * i + 8 +: 8]);
endmodule
