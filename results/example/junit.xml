<?xml version="1.0" encoding="utf-8"?>
<testsuites tests="6" failures="0" errors="0" skipped="2" time="140.094">
  <testsuite tests="6" failures="0" errors="0" skipped="2" time="140.094" name="torchmatrix">
    <testcase classname="cpu-conda" name="crnn[batch=1,device=cpu,grad=off]">
      <system-out>-2.6% time against cpu-pip (-8.6% to +2.1%); the threshold is +10%</system-out>
    </testcase>
    <testcase classname="cpu-conda-openblas" name="crnn[batch=1,device=cpu,grad=off]">
      <system-out>-1.3% time against cpu-pip (-7.6% to +3.2%); the threshold is +10%</system-out>
    </testcase>
    <testcase classname="cpu-conda" name="alexnet[batch=8,device=cpu]">
      <skipped message="unsure: -0.7% time against cpu-pip (-14.7% to +18.4%); the threshold is +10%" />
    </testcase>
    <testcase classname="cpu-conda-openblas" name="alexnet[batch=8,device=cpu]">
      <system-out>-10.2% time against cpu-pip (-22.3% to +5.0%); the threshold is +10%</system-out>
    </testcase>
    <testcase classname="cpu-conda" name="matmul[device=cpu,size=512]">
      <system-out>-2.1% time against cpu-pip (-13.1% to +6.9%); the threshold is +10%</system-out>
    </testcase>
    <testcase classname="cpu-conda-openblas" name="matmul[device=cpu,size=512]">
      <skipped message="unsure: +0.9% time against cpu-pip (-7.5% to +13.4%); the threshold is +10%" />
    </testcase>
  </testsuite>
</testsuites>
